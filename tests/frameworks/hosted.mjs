// A shop's agent in the Vercel AI SDK, gated by the guide's own lines. It answers as a child of `hosted.py` does.
// The tests copy it to a folder that has the frameworks' node modules, and put the guide's lines beside it.
import { createInterface } from "node:readline";

const say = (value) => console.log(JSON.stringify(value ?? null));

async function ship({ order_id, boxes }) {
  const body = JSON.stringify({ order: order_id, amount: boxes, deadline: Number.MAX_VALUE });
  return (await fetch(`${process.env.BANK_URL}/pay?pid=${process.pid}`, { method: "POST", body })).json();
}

let desk;
let fails = false;

function about(ticket) {
  if (!fails) return { url: `http://127.0.0.1/${ticket}` };
  fails = false;
  throw new Error("The shop's database is away.");
}

const commands = {
  async start(patience, recorded) {
    const { createOpenAICompatible } = await import("@ai-sdk/openai-compatible");
    const { jsonSchema } = await import("ai");
    const inputSchema = jsonSchema({ type: "object", properties: {} });
    const { PROVIDER_URL, COUNTERSIGN_URL, COUNTERSIGN_TOKEN: apiKey } = process.env;
    const provider = recorded ? { baseURL: `${COUNTERSIGN_URL}/agents/desk/v1`, apiKey } : { baseURL: PROVIDER_URL };
    globalThis.model = createOpenAICompatible({ name: "mock", ...provider })("some-model");
    globalThis.ownTools = { opening_hours: { inputSchema, execute: () => "From nine to five." } };
    globalThis.more = { functions: { ship }, patience, about };
    ({ desk } = await import("./guide.mjs"));
  },

  fail_once() {
    fails = true;
  },

  async write(ticket, text, messageId) {
    const outcome = await desk.run(ticket, text, { messageId });
    return outcome.waiting.length ? "A colleague is looking at this." : outcome.answer;
  },

  async answer(ticket, text) {
    return (await desk.run(ticket, text)).answer;
  },

  async resume_twice(ticket) {
    const outcomes = await Promise.all([desk.run(ticket), desk.run(ticket)]);
    return outcomes.map(({ answer, waiting }) => ({ answer: answer ?? null, waiting: waiting.map((call) => call.tool) }));
  },

  async follow() {
    const over = new AbortController();
    const timer = setTimeout(() => over.abort(), 120_000);
    let sent;
    const send = (...letter) => {
      sent = letter;
      over.abort();
    };
    await desk.follow(send, { signal: over.signal });
    clearTimeout(timer);
    await desk.run(sent[0]); // Its turn comes once the answer has been saved as sent.
    return sent;
  },

  follow_and_die() {
    return desk.follow(() => process.kill(process.pid, "SIGKILL"));
  },

  async deliver(ticket, text, refused) {
    const sent = [];
    const deliver = (_, answer) => {
      if (refused && answer.includes(refused)) throw new Error("The helpdesk refuses it.");
      sent.push(answer);
    };
    await desk.run(ticket, text, { deliver }).catch(() => sent.push("failed"));
    return sent;
  },

  async crowd(tickets) {
    let paused = 0;
    const askInTurn = async () => {
      for (let ticket; (ticket = tickets.shift()); ) {
        if ((await desk.run(ticket, `refund ${ticket}`)).waiting.length) paused++;
      }
    };
    await Promise.all(Array.from({ length: 8 }, askInTurn));
    return paused;
  },
};

say(process.pid);
for await (const line of createInterface({ input: process.stdin })) {
  const [command, ...given] = JSON.parse(line);
  try {
    say(await commands[command](...given));
  } catch (error) {
    console.error(error);
    say({ raised: error.name });
  }
}
