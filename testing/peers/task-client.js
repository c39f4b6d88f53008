// Usage: task-client.js URL "at once"|"as a task"
// Runs 2025-11-25 tasks with the official 1.x client, answers their question in that way, and prints what happens.
import { Client } from "@modelcontextprotocol/sdk/client/index.js";
import { StreamableHTTPClientTransport } from "@modelcontextprotocol/sdk/client/streamableHttp.js";
import { InMemoryTaskStore } from "@modelcontextprotocol/sdk/experimental/tasks/stores/in-memory.js";
import { ElicitRequestSchema } from "@modelcontextprotocol/sdk/types.js";

const [url, how] = process.argv.slice(2);
const tasks = how === "as a task" ? { requests: { elicitation: { create: {} } } } : undefined;
const taskStore = new InMemoryTaskStore();
const client = new Client({ name: "peer", version: "1.0.0" }, { capabilities: { elicitation: { form: {} }, tasks }, taskStore });

client.setRequestHandler(ElicitRequestSchema, async ({ params }, extra) => {
  const answer = { action: "accept", content: { confirm: true } };
  console.log("answered", params.task ? "as a task" : "at once");
  if (!params.task) return answer;
  const task = await extra.taskStore.createTask({ ttl: 60000, pollInterval: 20 });
  setTimeout(() => extra.taskStore.storeTaskResult(task.taskId, "completed", answer), 50);
  return { task };
});

await client.connect(new StreamableHTTPClientTransport(new URL(url)));
await client.listTools();
for await (const event of client.experimental.tasks.callToolStream({ name: "pay_later", arguments: { id: 1 } })) {
  if (event.error) throw event.error;
  console.log(event.type, event.task?.status ?? event.result.content[0].text);
}
const { value } = await client.experimental.tasks.callToolStream({ name: "hold", arguments: { id: 2 } }).next();
console.log((await client.experimental.tasks.cancelTask(value.task.taskId)).status);
await client.close();
taskStore.cleanup();
