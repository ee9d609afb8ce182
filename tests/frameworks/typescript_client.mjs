// The TypeScript client's own tests. test_typescript.py runs them where the package is installed, beside a real server.

import assert from "node:assert/strict";
import { beforeEach, mock, test } from "node:test";

import { Accepted, Client, GateError, Pending, ToolError } from "countersign-client";

const { COUNTERSIGN_URL: url, COUNTERSIGN_TOKEN: token, APPROVER_TOKEN, CLOSED_URL } = process.env;
const gate = new Client(url, token, "desk");
const realFetch = fetch;
const never = () => assert.fail("The function was entered.");
let sessions = 0;

beforeEach(() => {
  mock.restoreAll();
  mock.method(console, "warn", () => {});
  mock.method(console, "error", () => {});
});

async function asApprover(path, body) {
  const headers = { Authorization: `Bearer ${APPROVER_TOKEN}` };
  const options = body ? { headers, method: "POST", body: JSON.stringify(body) } : { headers };
  const response = await realFetch(`${url}/api/v1/${path}`, options);
  assert.equal(response.status, 200, await response.clone().text());
  return response.json();
}

/** Make a write in a session of its own, and wait until it has been put up for approval. */
async function waiting(tool = "ship", args = { order_id: `A${sessions}`, boxes: 9 }) {
  const about = { session: ++sessions, callId: "1" };
  const again = (options) => gate.call(tool, args, { ...about, ...options });
  const pending = await again({ timeout: 0 }).catch((error) => error);
  assert.ok(pending instanceof Pending && pending.result.status === "pending", pending);
  let call = pending.call;
  while (!call.operation) call = await gate.get(call.id, { wait: 0.05 });
  return { ...call, again };
}

async function approved(...asked) {
  const call = await waiting(...asked);
  const { digest } = await asApprover(`operations/${call.operation}`);
  await asApprover(`operations/${call.operation}/approve`, { digest });
  return call;
}

/** Let `change` see each answer, by the last part of its path. It may throw, or return another response. */
function onAnswer(change) {
  mock.method(globalThis, "fetch", async (address, options) => {
    const response = await realFetch(address, options);
    return change(address.pathname.split("/").at(-1), response) ?? response;
  });
}

test("a read is answered, and a photo is left out of its messages", async () => {
  const photos = [`data:image/png;base64,${"A".repeat(300_000)}`, Buffer.alloc(300_000)];
  const content = [{ type: "text", text: "It came like this." }, ...photos.map((image) => ({ type: "image", image }))];
  const about = { session: "read", callId: "1", messages: [{ role: "user", content }] };
  assert.equal((await gate.call("get_order", { order_id: "A" }, about)).data.order_id, "A");
  assert.equal((await gate.tools())[0].function.name, "get_order");
  const isConflict = (error) => error instanceof GateError && error.status === 409;
  await assert.rejects(gate.call("get_order", { order_id: "B" }, about), isConflict);
  await assert.rejects(gate.call("get_order", { order_id: NaN }, about), /NaN cannot be written/);
});

test("a paused write is listed when it is ready, and resuming twice pays once", async () => {
  const held = gate.ready((await gate.ready()).next, { wait: 60 });
  const call = await approved("refund", '{"order_id": "paid", "amount": 0.100000000000000001}');
  const { items, next } = await held;
  assert.deepEqual([items.map((item) => item.id), (await gate.ready(next)).items], [[call.id], []]);
  const told = { ok: true, data: { refunded: "0.100000000000000001" } };
  assert.deepEqual([await gate.resume(call.id), await call.again()], [told, told]);
});

test("a waiting write hears the customer, outlasts an abort, and can be withdrawn", async () => {
  const call = await waiting();
  assert.deepEqual(await gate.addMessages(call.session, [{ role: "user", content: "Stop." }]), { task: call.task });
  await assert.rejects(call.again({ signal: AbortSignal.timeout(50) }), { name: "TimeoutError" });
  assert.equal((await gate.cancel(call.id)).code, "NOT_RUN");
});

test("racing callers enter the function once, and no digit is lost", async () => {
  const call = await approved("ship", { order_id: 'say "1e400"', boxes: 1234567890123456789n });
  const entered = [];
  const run = (args, context) => entered.push([args, context.operationId]) && { sizes: [1.5, -2e-7, 0, 10n ** 19n + 1n] };
  const told = await Promise.all([1, 2, 3].map(() => call.again({ run })));
  assert.deepEqual(entered, [[{ order_id: 'say "1e400"', boxes: "1234567890123456789" }, call.operation]]);
  assert.deepEqual(told, Array(3).fill({ ok: true, data: { sizes: [1.5, -2e-7, 0, "10000000000000000001"] } }));
});

test("how the function ends is reported", async () => {
  const endings = [
    [() => {}, "succeeded"],
    [() => ({ weight: NaN }), "succeeded"],
    [async () => new Accepted("L1", { days: 2 }), "accepted"],
    [() => Promise.reject(new ToolError("", "None left.")), "failed"],
    [() => Promise.reject("Not even an Error."), "unknown"],
  ];
  for (const [run, state] of endings) {
    const call = await approved();
    await gate.resume(call.id, { run, timeout: 0 }).catch((error) => assert.equal(error.result.status, "unknown"));
    assert.equal((await gate.get(call.id)).state, state);
    if (state === "accepted") {
      assert.equal((await gate.report(call.id, new ToolError("LOST", "It fell off."))).settlement.error.code, "LOST");
    }
  }
});

test("the function is not entered past the deadline by the server's clock", async () => {
  const call = await approved();
  onAnswer((_, response) => new Response(response.body, { headers: { Date: "Fri, 01 Jan 2100 00:00:00 GMT" } }));
  assert.equal((await call.again({ run: never })).error.code, "TIMEOUT");
});

test("lost answers cost nothing", async () => {
  const [call, lost, run] = [await approved(), new Set(), mock.fn()];
  onAnswer((route) => {
    if (route === "claim" || lost.has(route)) return;
    lost.add(route);
    throw new TypeError("fetch failed");
  });
  assert.equal((await call.again({ run })).ok, true);
  assert.deepEqual([[...lost], run.mock.callCount()], [["calls", "report"], 1]);
});

test("a report that could not be sent goes with the next call", async () => {
  const call = await approved();
  const run = () => mock.method(globalThis, "fetch", (_, options) => realFetch(CLOSED_URL, options)) && "L1";
  await assert.rejects(call.again({ run, timeout: 0 }), Pending);
  mock.restoreAll();
  assert.equal((await gate.get(call.id)).state, "dispatched");
  assert.equal((await call.again({ run: never })).data, "L1");
});

test("a server that is down leaves the outcome unknown, and a bad address or token is named", async () => {
  const down = new Client(CLOSED_URL, token, "desk");
  const pending = await down.call("ship", {}, { session: 0, callId: "1", run: never, timeout: 0.2 }).catch((e) => e);
  assert.deepEqual([pending.call, pending.result.status], [null, "unknown"]);
  await assert.rejects(down.tools(), /fetch failed/);
  await assert.rejects(new Client(url, "wrong", "desk").tools(), { status: 401 });
  assert.throws(() => new Client("localhost:8000", token, "desk"), /url must be/);
  assert.throws(() => new Client(url, undefined, "desk"), /token must be/);
});
