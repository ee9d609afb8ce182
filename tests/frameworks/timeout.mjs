// An official TypeScript client whose own timeout ends a call: `timeout.mjs sdk|client URL TOKEN`.
// It prints a line after each step, and waits for a line before it tries again.
import { once } from "node:events";
import { createRequire } from "node:module";

const [generation, url, token] = process.argv.slice(2);
const load = createRequire(`${process.env.FRAMEWORKS}/`);
const { Client, StreamableHTTPClientTransport } =
  generation === "client"
    ? load("@modelcontextprotocol/client")
    : { ...load("@modelcontextprotocol/sdk/client/index.js"), ...load("@modelcontextprotocol/sdk/client/streamableHttp.js") };

const client = new Client({ name: "host", version: "1" });
const requestInit = { headers: { Authorization: `Bearer ${token}` } };
await client.connect(new StreamableHTTPClientTransport(new URL(url), { requestInit }));

function refund(timeout) {
  const call = { name: "refund", arguments: { order_id: "A1", amount: 10 } };
  return generation === "client" ? client.callTool(call, { timeout }) : client.callTool(call, undefined, { timeout });
}

await refund(500).catch((error) => console.log(error.message));
await once(process.stdin, "data");
console.log((await refund(60_000)).content[0].text);
await client.close();
process.stdin.destroy();
