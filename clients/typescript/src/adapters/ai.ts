/**
 * The adapter for the Vercel AI SDK. A gated tool has no `execute`, so `generateText` stops at its call.
 *
 * The reply is saved, the gate is asked, and the run goes on with the results. So a crash, a pause of three days and a
 * read that answers at once all take the same path.
 *
 *     const desk = new GatedAgent(client, { model }, { store: "tickets" });
 *     const outcome = await desk.run("ticket-7", "Please refund my order.");
 */

import { generateText, type JSONValue, jsonSchema, type ModelMessage, stepCountIs, type ToolSet } from "ai";

import { callId } from "../call-ids.js";
import type { Client } from "../client.js";
import { sleep } from "../http.js";
import { stringify } from "../json.js";
import { follow } from "./following.js";
import { Gate, type GatedCall, type GateOptions, type Told } from "./gated-calls.js";
import { Folder, type Store } from "./stores.js";

export { Unavailable } from "./gated-calls.js";
export { Folder };
export type { GatedCall, Store };

const SECONDS_TO_REPORT = 2;

export type Settings = Omit<Parameters<typeof generateText>[0], "prompt" | "messages">;

export type Deliver = (session: string, answer: any) => unknown;

export interface RunOptions {
  /** Your id for the customer's message, which is then taken only once. */
  messageId?: string;
  /**
   * Sends the answer, which stays in the saved state until this has returned. So a crash may repeat an answer, but
   * cannot lose it. The conversation is locked meanwhile, so this must not run it.
   */
  deliver?: Deliver;
}

export interface AgentOptions extends GateOptions {
  /** A folder's path, or an object with `get` and `set`. */
  store: string | Store;
  /** Gives more settings for `generateText`. */
  options?: (session: string) => Partial<Settings> | Promise<Partial<Settings>>;
  /** Does the work while it keeps other processes out of the conversation. */
  lock?: (session: string, work: () => Promise<Outcome>) => Promise<Outcome>;
  /** How often one run may ask the model: 20. */
  maxSteps?: number;
}

/** How a run ended. It has neither an answer nor calls that wait if there was nothing to do. */
export interface Outcome {
  answer?: any;
  /** The calls at which the conversation has paused. */
  waiting: GatedCall[];
}

/** A conversation between two steps. */
interface Saved {
  history: ModelMessage[];
  /** Those of the last reply, until the model has their results. */
  calls: GatedCall[];
  /** What the customer has written and the model has yet to see. */
  unread: ModelMessage[];
  messageIds: string[];
  /** The answers that have yet to be delivered. */
  unsent: unknown[];
}

export class GatedAgent {
  readonly #gate: Gate;
  readonly #store: Store;
  readonly #lastRuns = new Map<string, Promise<unknown>>();

  constructor(
    client: Client,
    private readonly settings: Settings,
    private readonly options: AgentOptions,
  ) {
    if (!options?.store) throw new TypeError("GatedAgent needs a store: a folder's path, or an object with get and set.");
    this.#gate = new Gate(client, options);
    this.#store = typeof options.store === "string" ? new Folder(options.store) : options.store;
  }

  /**
   * Give the agent a customer's message, or with none resume it. It runs until it answers or pauses.
   *
   * If this throws or the process dies, make the same call again. A `messageId` is taken only once.
   */
  async run(name: string | number, message?: string, { messageId, deliver }: RunOptions = {}): Promise<Outcome> {
    if (message != null && typeof message !== "string") throw new TypeError("The message must be the customer's text.");
    const session = String(name);
    const said = message == null ? undefined : { text: message, id: messageId == null ? undefined : String(messageId) };
    const { lock = (_, unlocked) => unlocked() } = this.options;
    const work = async () => {
      const outcome = await this.#run(session, said, deliver !== undefined);
      if (deliver) await this.#deliverUnsent(session, outcome, deliver);
      return outcome;
    };
    // The runs of one conversation take turns in the order of their arrival.
    const before = [this.#lastRuns.get(session), said && this.#reportAtOnce(session, said)];
    const running = Promise.allSettled(before).then(() => lock(session, work));
    this.#lastRuns.set(session, running);
    try {
      return await running;
    } finally {
      if (this.#lastRuns.get(session) === running) this.#lastRuns.delete(session);
    }
  }

  /** Resume each conversation whose write is ready, and call `deliver(session, answer)`, until `signal` aborts. */
  follow(deliver: Deliver, { signal }: { signal?: AbortSignal } = {}): Promise<void> {
    return follow(this.#gate.client, (session) => this.run(session, undefined, { deliver }), signal);
  }

  /** Run the agent. With `keepsAnswer`, its last step saves the answer as unsent. */
  async #run(session: string, said: Said | undefined, keepsAnswer: boolean): Promise<Outcome> {
    let saved = await this.#load(session);
    if (said && isNew(said, saved)) {
      saved.unread.push({ role: "user", content: said.text });
      if (said.id !== undefined) saved.messageIds.push(said.id);
      await this.#save(session, saved);
    }
    const { maxSteps = 20 } = this.options;
    let stepsLeft = maxSteps;
    let answer;
    while (saved.calls.length || saved.unread.length) {
      if (stepsLeft <= 0) throw new Error(`The model has not answered in ${maxSteps} steps.`);
      const results = saved.calls.length ? await this.#results(session, saved) : [];
      if (results === null) return { waiting: saved.calls };
      const messages = [...saved.history, ...resultMessages(saved.calls, results), ...saved.unread];
      const step = await this.#generate(session, messages, stepsLeft);
      saved = { ...saved, history: step.history, calls: step.calls, unread: [] };
      answer = step.answer;
      if (keepsAnswer && answer !== undefined) saved.unsent.push(answer);
      await this.#save(session, saved);
      stepsLeft -= step.steps;
    }
    if (answer !== undefined) await this.#tryToReport(session, saved.history);
    return { answer, waiting: [] };
  }

  /** Deliver this run's answer, after any that earlier runs have left. One that fails holds up no other. */
  async #deliverUnsent(session: string, outcome: Outcome, deliver: Deliver): Promise<void> {
    const saved = await this.#load(session);
    // The last one that was saved is only a copy of this run's, in which a Date has become text.
    const unsent = outcome.answer === undefined ? saved.unsent : [...saved.unsent.slice(0, -1), outcome.answer];
    const failed: unknown[] = [];
    const errors: unknown[] = [];
    for (const [place, answer] of unsent.entries()) {
      try {
        await deliver(session, answer);
      } catch (error) {
        failed.push(answer);
        errors.push(error);
      }
      await this.#save(session, { ...saved, unsent: [...failed, ...unsent.slice(place + 1)] });
    }
    if (errors.length) throw errors[0];
  }

  /** Run the SDK's own loop until it stops: at gated calls, or else at an answer. */
  async #generate(session: string, messages: ModelMessage[], stepsLeft: number) {
    const settings = { ...this.settings, ...(await this.options.options?.(session)) };
    const gated: ToolSet = {};
    for (const { name, description, parameters } of await this.#gate.specs()) {
      if (Object.hasOwn(settings.tools ?? {}, name)) throw new Error(`${name} is both gated and the agent's own tool.`);
      gated[name] = { description, inputSchema: jsonSchema(parameters) };
    }
    const stopWhen = [settings.stopWhen ?? [], stepCountIs(stepsLeft)].flat();
    const run = await generateText({ ...settings, tools: { ...settings.tools, ...gated }, messages, stopWhen });
    const history = [...messages, ...run.response.messages];

    const ended = run.content.flatMap((part) =>
      part.type === "tool-result" || part.type === "tool-error" ? [`${part.toolName} ${part.toolCallId}`] : [],
    );
    const open = run.toolCalls.filter((call) => !ended.includes(`${call.toolName} ${call.toolCallId}`));
    const calls: GatedCall[] = [];
    for (const [place, { toolName, toolCallId, input }] of open.entries()) {
      if (!Object.hasOwn(gated, toolName)) {
        throw new Error(`${toolName} needs an answer that the adapter cannot give. Declare it in Countersign.`);
      }
      const id = await callId(history, place, toolCallId);
      calls.push({ tool: toolName, arguments: stringify(input), modelsId: toolCallId, callId: id });
    }
    const answer = calls.length ? undefined : settings.output ? run.output : run.text;
    return { history, calls, answer, steps: run.steps.length };
  }

  async #results(session: string, saved: Saved): Promise<Told[] | null> {
    const known = JSON.stringify(saved.calls);
    try {
      return await this.#gate.results(session, saved.calls, saved.history, saved.unread);
    } finally {
      if (known !== JSON.stringify(saved.calls)) await this.#save(session, saved);
    }
  }

  /**
   * Tell the gate now, because "Do not refund" cannot wait behind a run that is about to propose the refund.
   *
   * A failure here stops nothing, since the message is reported again before any open call is asked for.
   */
  async #reportAtOnce(session: string, said: Said): Promise<void> {
    const saved = await this.#load(session);
    const earlier = [...saved.history, ...saved.unread];
    if (!earlier.length || !isNew(said, saved)) return;
    await this.#tryToReport(session, [...earlier, { role: "user", content: said.text }]);
  }

  /** Report a customer's message, or the agent's answer, without which the task would read "Awaiting caller". */
  async #tryToReport(session: string, messages: ModelMessage[]): Promise<void> {
    const reporting = this.#gate.client.addMessages(session, messages);
    const timer = new AbortController();
    await Promise.race([reporting, sleep(SECONDS_TO_REPORT, timer.signal)])
      .catch((error) => console.warn("A message of %j has not reached Countersign yet:", session, String(error)))
      .finally(() => timer.abort());
  }

  async #load(session: string): Promise<Saved> {
    const text = await this.#store.get(session);
    return { history: [], calls: [], unread: [], messageIds: [], unsent: [], ...JSON.parse(text || "{}") };
  }

  async #save(session: string, saved: Saved): Promise<void> {
    await this.#store.set(session, stringify(saved));
  }
}

interface Said {
  text: string;
  id?: string;
}

function isNew(said: Said, saved: Saved): boolean {
  return said.id === undefined || !saved.messageIds.includes(said.id);
}

function resultMessages(calls: GatedCall[], results: Told[]): ModelMessage[] {
  const content = calls.map((call, place) => ({
    type: "tool-result" as const,
    toolCallId: call.modelsId,
    toolName: call.tool,
    output: { type: "json" as const, value: results[place] as unknown as JSONValue },
  }));
  return content.length ? [{ role: "tool", content }] : [];
}
