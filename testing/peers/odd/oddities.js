// What real servers do that bends the specification, one thing at a time. Most were reported in the issues of an
// MCP SDK, gateway or client.
//
// tool, prompt, resource, initialize, list, result   members laid over the usual ones; `undefined` removes one
// args       what the client sends
// answer     (request) => a whole message, null for none, or undefined for the usual one
// text       (json, request) => the text to send in its place
// http       (exchange) => true if it has answered
// cause      what the gateway's error says, where it refuses this too
// gap        the gateway refuses it although an official client does not; docs/reference/compatibility.md says why

import { brotliCompressSync, deflateSync, gzipSync, zstdCompressSync } from "node:zlib";

const JSON_TYPE = { "content-type": "application/json" };
const EVENTS = { "content-type": "text/event-stream" };
const object = (properties, more) => ({ type: "object", properties, ...more });
const input = (property, value) => ({ tool: { inputSchema: object({ a: property }) }, args: { a: value } });
const output = (schema, data = { a: "x" }) => ({ tool: { outputSchema: schema }, result: { structuredContent: data } });
const fail = (request, code, more) => ({ jsonrpc: "2.0", id: request.id, error: { code, message: "no", ...more } });
const on = (method, act) => (request) => (request.method === method ? act(request) : undefined);
const onCall = (change) => ({ text: (json, request) => (request.method === "tools/call" ? change(json) : json) });
const when = (holds, status, headers, body) => ({
  http: (exchange) =>
    holds(exchange) && exchange.send(status, headers, typeof body === "function" ? body(exchange) : body),
});
const notifying = ({ request }) => request && request.id === undefined;
const asking = ({ json }) => json !== undefined;
const probing = ({ request }) => request?.method === "server/discover";
const getting = ({ verb }) => verb === "GET";
const events = (frame) => when(asking, 200, EVENTS, ({ json }) => frame(json));
const encoded = (name, encode) =>
  when(asking, 200, { ...JSON_TYPE, "content-encoding": name }, ({ json }) => encode(json));
const stdio = (text) => ({ stdio: true, text });

export const oddities = {
  none: {},

  // The handshake
  "probe-500": when(probing, 500, {}, "Missing handler for request type: server/discover"),
  "probe-403": when(probing, 403, { "content-type": "text/html" }, "<html>Forbidden</html>"),
  "probe-400-foreign-json": when(probing, 400, JSON_TYPE, '{"error":{"code":"invalid_payload"}}'),
  "probe-error-id-null": { answer: on("server/discover", () => fail({ id: null }, -32600)) },
  "probe-silent": { stdio: true, answer: on("server/discover", () => null) },
  "probe-exits": { stdio: true, answer: on("server/discover", () => process.exit(1)) },
  "revision-refused-with-list": {
    initialize: { protocolVersion: "2025-06-18" },
    answer: on("initialize", (request) =>
      request.params.protocolVersion === "2025-06-18"
        ? undefined
        : fail(request, -32602, { data: { supported: ["2025-06-18"] } }),
    ),
  },
  "revision-unknown": { initialize: { protocolVersion: "1.0" }, cause: "the server offers 1.0" },
  "elicitation-form-refused": {
    answer: on("initialize", (request) =>
      request.params.capabilities.elicitation?.form ? fail(request, -32603) : undefined,
    ),
  },
  "capabilities-as-arrays": { initialize: { capabilities: { tools: [], prompts: [], resources: [], logging: [] } } },
  "capabilities-null": {
    initialize: { capabilities: { tools: { listChanged: null }, prompts: {}, resources: {}, logging: null } },
  },
  "capabilities-empty": { initialize: { capabilities: {} } },
  "instructions-null": { initialize: { instructions: null } },
  "server-info-missing": { initialize: { serverInfo: undefined }, cause: "serverInfo" },
  "notification-before-initialize": stdio((json, { method }) =>
    method === "initialize" ? `{"jsonrpc":"2.0","method":"notifications/resources/list_changed"}\n${json}` : json,
  ),
  "notification-answered-with-error": {
    stdio: true,
    answer: on("notifications/initialized", () => fail({ id: null }, -32601)),
  },

  // The envelope
  "id-as-string": { text: (json) => json.replace(/"id":(\d+)/, '"id":"$1"') },
  "id-as-string-on-stdio": stdio((json) => json.replace(/"id":(\d+)/, '"id":"$1"')),
  "id-as-float": { text: (json) => json.replace(/"id":(\d+)/, '"id":$1.0') },
  "id-of-another": { ...onCall((json) => json.replace(/"id":\d+/, '"id":777')), cause: "another id" },
  "error-null-beside-result": {
    text: (json) => (json.includes('"result"') ? json.replace("{", '{"error":null,') : json),
  },
  "method-null-in-response": { text: (json) => json.replace("{", '{"method":null,') },
  "jsonrpc-missing": { text: (json) => json.replace('"jsonrpc":"2.0",', "") },
  "unknown-member": { text: (json) => json.replace("{", '{"took":3,') },
  "response-in-array": { text: (json) => `[${json}]` },
  "key-twice": onCall((json) => json.replace('"result":{', '"result":{"isError":true,"isError":false,')),
  "meta-null": { result: { _meta: null } },
  "meta-as-array": { result: { _meta: [] } },
  "error-as-string": {
    ...onCall((json) => json.replace(/"result":.*/, '"error":"out of paper"}')),
    cause: "out of paper",
  },
  "not-a-number": onCall((json) => json.replace('"result":{', '"result":{"score":NaN,')),
  "lone-surrogate-in-description": { tool: { description: "cut \ud83d" } },
  "lone-surrogate-in-data": output(object({ a: { type: "string" } }), { a: "cut \ud83d" }),
  "invalid-utf8": stdio((json) => Buffer.from(json.replace("worked", "worked \xb0"), "latin1")),

  // HTTP
  "notification-204": when(notifying, 204, {}, ""),
  "notification-200-null": when(notifying, 200, JSON_TYPE, "null"),
  "notification-200-text": when(notifying, 200, { "content-type": "text/plain" }, "Accepted"),
  "notification-202-events": when(notifying, 202, EVENTS, ""),
  "get-404": when(getting, 404, {}, ""),
  "get-400": when(getting, 400, {}, "No sessionId"),
  "get-500": when(getting, 500, {}, ""),
  "get-200-json": when(getting, 200, JSON_TYPE, '{"name":"odd"}'),
  "answer-on-the-get-stream": {
    http: ({ verb, request, json, send, open, stream }) =>
      verb === "GET"
        ? open(EVENTS)
        : request?.method === "tools/call" && send(202, {}, "") && stream(`data: ${json}\n\n`),
  },
  "redirect-307": { http: ({ path, send }) => !path.endsWith("/") && send(307, { location: `${path}/` }, "") },
  "redirect-301": {
    http: ({ path, send }) => !path.endsWith("/") && send(301, { location: `${path}/` }, ""),
    cause: "last slash",
  },
  "json-with-charset": when(asking, 200, { "content-type": "Application/JSON; charset=utf-8" }, ({ json }) => json),
  "json-as-text": when(asking, 200, { "content-type": "text/plain" }, ({ json }) => json),
  "json-indented": { text: (json) => JSON.stringify(JSON.parse(json), null, 2) },
  "html-page": {
    ...when(() => true, 200, { "content-type": "text/html" }, "<html>Sign in</html>"),
    cause: "neither JSON nor",
  },
  gzip: encoded("gzip", gzipSync),
  "gzip-events": when(asking, 200, { ...EVENTS, "content-encoding": "gzip" }, ({ json }) =>
    gzipSync(`data: ${json}\n\n`),
  ),
  deflate: encoded("deflate", deflateSync),
  brotli: encoded("br", brotliCompressSync),
  zstd: { ...encoded("zstd", zstdCompressSync), cause: "is zstd", gap: true },
  "sticky-cookie": {
    http: ({ request, headers, json, send }) =>
      request?.method === "initialize"
        ? send(200, { ...JSON_TYPE, "mcp-session-id": "s", "set-cookie": "node=7; Path=/" }, json)
        : request?.method !== "server/discover" && headers.cookie !== "node=7" && send(404, {}, "unknown session"),
  },
  "error-in-500": {
    ...when(
      ({ request }) => request?.method === "tools/call",
      500,
      JSON_TYPE,
      ({ request }) => JSON.stringify(fail(request, -32603, { message: "out of paper" })),
    ),
    cause: "out of paper",
  },
  "events-with-crlf": events((json) => `event: message\r\ndata: ${json}\r\n\r\n`),
  "events-primed": events((json) => `id: 1\ndata: \n\ndata: ${json}\n\n`),
  "events-with-ping": events((json) => `event: ping\ndata: alive\n\ndata: ${json}\n\n`),
  "events-with-heartbeat": events((json) => `data: {"type":"heartbeat"}\n\ndata: ${json}\n\n`),
  "events-in-lines": events((json) => `data: ${json.replace(",", ",\ndata: ")}\n\n`),
  "events-unterminated": { ...events((json) => `data: ${json}\n`), cause: "blank line" },
  "events-left-open": { http: ({ json, open }) => json !== undefined && open(EVENTS, `data: ${json}\n\n`) },

  // Standard output
  banner: stdio((json) => `Odd server 1.0\n${json}`),
  "log-in-brackets": stdio((json) => `[MCP] \x1b[32mrequest\x1b[0m\n${json}`),
  "log-in-json": stdio((json) => `{"level":30,"id":${JSON.parse(json).id},"error":"slow"}\n${json}`),
  "byte-order-mark": stdio((json) => `\ufeff${json}`),
  "carriage-return": stdio((json) => `${json}\r`),
  "content-length-frames": {
    ...stdio((json) => `Content-Length: ${json.length}\r\n\r\n${json}`.concat("x")),
    cause: "Content-Length",
  },

  // Lists
  "cursor-null": { list: { nextCursor: null } },
  "cursor-empty": { list: { nextCursor: "" } },
  "cursor-stuck": { list: { nextCursor: "same" } },
  "resources-null": { answer: on("resources/list", ({ id }) => ({ jsonrpc: "2.0", id, result: { resources: null } })) },
  "resources-not-found": { answer: on("resources/list", (request) => fail(request, -32601)) },
  "tool-null-in-list": { text: (json) => json.replace('"tools":[', '"tools":[null,') },
  "name-with-spaces": { tool: { name: "Do the: work" } },
  "description-null": { tool: { description: null, title: null, annotations: null } },
  "hints-null": { tool: { annotations: { readOnlyHint: null, title: null } } },
  "hints-as-strings": { tool: { annotations: { readOnlyHint: "true" } } },
  "annotations-as-array": { tool: { annotations: [] } },
  "task-support-unknown": { tool: { execution: { taskSupport: "never" } } },
  "icon-sizes-as-string": { tool: { icons: [{ src: "https://example.com/a.png", sizes: "48x48", mimeType: null }] } },
  "prompt-argument-nulls": { prompt: { arguments: [{ name: "a", description: null, required: null }] } },
  "resource-priority-10": { resource: { annotations: { priority: 10, audience: ["model"] } } },
  "resource-date-without-zone": { resource: { annotations: { lastModified: "2026-01-02T03:04:05" } } },
  "resource-without-name": { resource: { name: undefined } },

  // Schemas
  "required-null": { tool: { inputSchema: object({}, { required: null }) } },
  "required-on-property": input({ type: "string", required: true }, "x"),
  "properties-null": { tool: { inputSchema: object(null) } },
  "properties-as-array": { tool: { inputSchema: object([]) } },
  "property-true": input(true, "x"),
  "property-as-type-name": input("string", "x"),
  "input-missing": { tool: { inputSchema: undefined } },
  "input-without-type": { tool: { inputSchema: { anyOf: [object({})] } } },
  "input-of-type-string": { tool: { inputSchema: { type: "string" } }, cause: "does not have the type" },
  "input-with-dangling-reference": input({ $ref: "#/$defs/Gone" }, "x"),
  nullable: input({ type: "string", nullable: true }, null),
  "exclusive-minimum-true": input({ type: "integer", minimum: 0, exclusiveMinimum: true }, 1),
  "type-unknown": input({ type: "date-time" }, "x"),
  "format-unknown": input({ type: "integer", format: "uint" }, 1),
  "pattern-with-needless-escapes": input({ type: "string", pattern: "^https\\:\\/\\/" }, "https://a"),
  "pattern-with-lookahead": input({ type: "string", pattern: "^(?!\\.)\\p{L}+$" }, "é"),
  "output-true": output(true),
  "output-without-type": output({ $id: "result", description: "Anything" }),
  "output-required-null": output(object({}, { required: null })),
  "output-with-dangling-reference": output(object({ a: { $ref: "#/$defs/Gone" } })),
  "output-nullable": output(object({ a: { type: "string", nullable: true } }), { a: null }),
  "output-nullable-without-type": output(object({ a: { nullable: true } })),
  "output-draft-04": output(
    object({ a: { id: "a", type: "string" } }, { $schema: "http://json-schema.org/draft-04/schema#" }),
  ),
  "output-base64url": output(
    object(
      { a: { type: "string", contentEncoding: "base64url" } },
      { $schema: "http://json-schema.org/draft-07/schema#" },
    ),
    { a: "YQ" },
  ),
  "output-python-pattern": output(object({ a: { type: "string", pattern: "^(?P<word>x)$" } })),
  "output-pattern-with-needless-escapes": output(object({ a: { type: "string", pattern: "^x\\:?$" } })),
  "output-date-without-zone": output(object({ a: { type: "string", format: "date-time" } }), {
    a: "2026-01-02T03:04:05",
  }),

  // Results
  "result-misses-its-schema": { ...output(object({ a: { type: "object" } })), cause: "the tool ran" },
  "result-without-data": { tool: { outputSchema: object({}) }, cause: "the tool ran" },
  "data-as-array": { result: { structuredContent: [1] } },
  "result-nulls": { result: { isError: null, structuredContent: null } },
  "content-missing": { result: { content: undefined, structuredContent: { a: 1 } } },
  "content-nulls": { result: { content: [{ type: "text", text: "worked", annotations: null, _meta: null }] } },
  "progress-with-invented-token": events(
    (json) =>
      `data: {"jsonrpc":"2.0","method":"notifications/progress","params":{"progressToken":"own","progress":1}}\n\ndata: ${json}\n\n`,
  ),
  "progress-token-refused": {
    answer: on(
      "tools/call",
      (request) => request.params._meta?.progressToken && fail(request, -32602, { message: "unknown key _meta" }),
    ),
    cause: "unknown key _meta",
    gap: true,
  },
};
