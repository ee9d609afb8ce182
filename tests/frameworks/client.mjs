// The official TypeScript clients, used as a host uses them: `client.mjs sdk|client CONFIGURATION ORDER`.
import { createRequire } from "node:module";

const [generation, configuration, order] = process.argv.slice(2);
const load = createRequire(`${process.env.FRAMEWORKS}/`);
const { Client, StreamableHTTPClientTransport } =
  generation === "client"
    ? load("@modelcontextprotocol/client")
    : { ...load("@modelcontextprotocol/sdk/client/index.js"), ...load("@modelcontextprotocol/sdk/client/streamableHttp.js") };

const { url, headers } = JSON.parse(configuration).mcpServers.desk;
const client = new Client({ name: "host", version: "1" });
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit: { headers } }));
const use = async (name, args) => JSON.parse((await client.callTool({ name, arguments: args })).content[0].text);

const tools = (await client.listTools()).tools.map((tool) => tool.name);
const read = await use("get_order", { order_id: order });
const first = await use("refund", { order_id: order, amount: 19.99 });
let last = first;
while (last.status) last = await use("check_request", { request_id: first.request_id });
console.log(JSON.stringify({ tools, read, first, last }));
await client.close();
