// The `echo` tool on the official SDK: node bench-server.js --listen ADDR
import { createServer } from "node:http";
import { toNodeHandler } from "@modelcontextprotocol/node";
import { McpServer, createMcpHandler } from "@modelcontextprotocol/server";
import { z } from "zod";

const echo = { description: "Return the text.", inputSchema: z.object({ text: z.string() }) };

function server() {
  const server = new McpServer({ name: "bench", version: "1.0.0" });
  server.registerTool("echo", echo, ({ text }) => ({ content: [{ type: "text", text }] }));
  return server;
}

const [host, port] = process.argv.at(-1).split(":");
createServer(toNodeHandler(createMcpHandler(server, { responseMode: "json" }))).listen(Number(port), host);
