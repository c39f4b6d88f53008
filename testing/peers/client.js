// Usage: client.js 1|2 TARGET STEPS
// Runs the steps with that major version of the official client, and prints what each gave.
// TARGET is a URL, or a command as a JSON array.
const [major, target, steps] = process.argv.slice(2);
const info = { name: "peer", version: "1.0.0" };
const capabilities = { elicitation: { form: {} } };
const answer = () => ({ action: "accept", content: { name: "Ada", confirm: true } });
let updated = () => {};

async function first() {
  const load = (path) => import(`@modelcontextprotocol/sdk/${path}.js`);
  const parts = ["client/index", "client/stdio", "client/sse", "client/streamableHttp", "types"];
  const sdk = Object.assign({}, ...(await Promise.all(parts.map(load))));
  const client = new sdk.Client(info, { capabilities });
  client.setRequestHandler(sdk.ElicitRequestSchema, answer);
  client.setNotificationHandler(sdk.ResourceUpdatedNotificationSchema, ({ params }) => updated(params.uri));
  const subscribe = async (uri) => {
    await client.subscribeResource({ uri });
    return () => client.unsubscribeResource({ uri });
  };
  return { sdk, client, subscribe };
}

async function second() {
  const sdk = { ...(await import("@modelcontextprotocol/client")), ...(await import("@modelcontextprotocol/client/stdio")) };
  const client = new sdk.Client(info, { capabilities, versionNegotiation: { mode: { pin: "2026-07-28" } } });
  client.setRequestHandler("elicitation/create", answer);
  client.setNotificationHandler("notifications/resources/updated", ({ params }) => updated(params.uri));
  const subscribe = async (uri) => {
    const subscription = await client.listen({ resourceSubscriptions: [uri] });
    return () => subscription.close();
  };
  return { sdk, client, subscribe };
}

const { sdk, client, subscribe } = await (major === "1" ? first() : second());
if (target.startsWith("[")) {
  const [command, ...args] = JSON.parse(target);
  await client.connect(new sdk.StdioClientTransport({ command, args, env: process.env }));
} else {
  const Transport = target.endsWith("/sse") ? sdk.SSEClientTransport : sdk.StreamableHTTPClientTransport;
  await client.connect(new Transport(new URL(target)));
}

async function run({ call, read, watch, ...step }) {
  if (watch) {
    const change = new Promise((resolve) => (updated = resolve));
    const unsubscribe = await subscribe(watch);
    await run({ call, ...step });
    const uri = await change;
    await unsubscribe();
    return uri;
  }
  if (call) return client.callTool({ name: call, arguments: step.arguments });
  if (read) return client.readResource({ uri: read });
  return Promise.all([client.listTools(), client.listPrompts(), client.listResources(), client.listResourceTemplates()]);
}

for (const step of JSON.parse(steps)) {
  console.log(JSON.stringify(await run(step)));
}
await client.close();
