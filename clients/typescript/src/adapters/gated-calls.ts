/** Take the calls of one reply through the gate, as far as they go without a person. No framework is needed here. */

import type { CallOptions, Client } from "../client.js";
import type { Call, NoResultYet, Result, Tool } from "../documents.js";
import { GateError, Pending } from "../errors.js";
import type { Run } from "../functions.js";
import { now } from "../http.js";

const SECONDS_TO_KEEP_TOOLS = 60;
// The server holds an answer until there is a result, so short waits are how we learn early that a person is needed.
const FIRST_WAIT = 0.25;
const LONGEST_WAIT = 2;
const OVERTAKEN: Result = {
  ok: false,
  error: {
    code: "NOT_RUN",
    message: "The customer wrote before this could be requested. Request it again if it is still wanted.",
  },
};
// This is no `ok: false`, because the write may have been paid before it was erased.
const ERASED: NoResultYet = {
  status: "unknown",
  message:
    "The record of this request has been erased, so what came of it cannot be told. " +
    "Do not say that it failed or that it is done, and do not request it again. Ask a person to find out.",
};

/** What the model is told of a call. */
export type Told = Result | NoResultYet;

/** Countersign did not answer in time. The conversation is saved, so run it again later. */
export class Unavailable extends Error {
  override name = "Unavailable";
}

/** One call of a model's reply, as it is kept in the saved state. */
export interface GatedCall {
  tool: string;
  arguments: string;
  modelsId: string;
  callId: string;
  /** The server's id for it, once the server has answered. */
  requestId?: string;
  /** The page on which a person decides. */
  link?: string;
}

type About = Pick<CallOptions, "context" | "reference" | "url" | "onBehalfOf">;

export interface GateOptions {
  /** The functions of the `by_caller` tools, by name. */
  functions?: Record<string, Run>;
  /** Gives more fields for each call. */
  about?: (session: string) => About | Promise<About>;
  /** How many seconds to wait for a call that needs no person. */
  patience?: number;
}

/** Whether a failed request says that Countersign is away, and not that it refuses. */
export function isOutage(error: unknown): boolean {
  return !(error instanceof GateError) || error.status >= 500 || [408, 429].includes(error.status);
}

/** An agent's gated tools, and the way to call them. */
export class Gate {
  #specs: Tool["function"][] = [];
  #fetchedAt = -Infinity;

  constructor(
    readonly client: Client,
    private readonly options: GateOptions,
  ) {}

  /** List the tools. In an outage these are the last known ones, or none. */
  async specs(): Promise<Tool["function"][]> {
    if (now() - this.#fetchedAt > SECONDS_TO_KEEP_TOOLS) {
      try {
        this.#specs = (await this.client.tools()).map((tool) => tool.function);
        this.#fetchedAt = now();
      } catch (error) {
        if (!isOutage(error)) throw error;
        console.warn(`Countersign does not answer, so the model gets ${this.#specs.length} gated tools`);
      }
    }
    return this.#specs;
  }

  /**
   * Give what to tell the model of each call, or null if the conversation must pause until one is ready.
   *
   * `seen` is the conversation as the model had it, and `unread` is what the customer has written since. This fills in
   * each call's `requestId` and `link`, which are to be saved even if it throws Unavailable.
   */
  async results(session: string, calls: GatedCall[], seen: unknown[], unread: unknown[]): Promise<Told[] | null> {
    if (unread.length) {
      const hasSession = await this.#report(session, [...seen, ...unread]);
      // With no session the gate cannot keep the new words, so policy could approve a write that they take back.
      if (!hasSession && !calls.some((call) => call.requestId)) return calls.map(() => OVERTAKEN);
    }
    const about = { ...(await this.options.about?.(session)), session, messages: seen };
    const { patience = 30 } = this.options;
    const giveUpAt = now() + patience;
    const results: Result[] = [];
    for (let wait = FIRST_WAIT; ; wait = Math.min(wait * 2, LONGEST_WAIT)) {
      const waiting: (Call | null)[] = [];
      for (const [place, call] of calls.entries()) {
        try {
          results[place] ??= await this.#ask(call, about, waiting.length ? 0 : wait);
        } catch (error) {
          if (error instanceof GateError && error.status === 410) {
            // The whole session was erased. A later call that it never had must not begin a new one.
            return calls.map((_, each) => results[each] ?? ERASED);
          }
          if (!(error instanceof Pending)) throw error;
          waiting.push(error.call);
          if (error.call === null) break; // The server is away, and a later write must not reach it before this one.
          call.requestId = error.call.id;
          call.link = error.call.link;
        }
      }
      if (!waiting.length) return results;
      const isLate = now() >= giveUpAt;
      if (mayPause(waiting, isLate)) return null;
      if (isLate) throw new Unavailable(`Countersign gave no result in ${patience} s. Run "${session}" again later.`);
    }
  }

  #ask(call: GatedCall, about: Omit<CallOptions, "callId">, timeout: number): Promise<Result> {
    const { functions = {} } = this.options;
    const run = Object.hasOwn(functions, call.tool) ? functions[call.tool] : undefined;
    // By its id, so that a server which was restored from a backup is not asked anew.
    if (call.requestId) return this.client.resume(call.requestId, { run, timeout });
    return this.client.call(call.tool, call.arguments, { ...about, callId: call.callId, run, timeout });
  }

  /** Report the customer's new words, before any write is claimed. Returns whether the gate has the session. */
  async #report(session: string, messages: unknown[]): Promise<boolean> {
    try {
      return (await this.client.addMessages(session, messages)).task !== null;
    } catch (cause) {
      if (!isOutage(cause)) throw cause;
      throw new Unavailable(`Countersign has yet to hear a new message. Run "${session}" again later.`, { cause });
    }
  }
}

/** A pause needs a write that `ready` will list later. It never lists a read, and has listed a claimable write. */
function mayPause(waiting: (Call | null)[], isLate: boolean): boolean {
  if (waiting.some((call) => call === null || call.claimable)) return false;
  const states = waiting.map((call) => call?.state);
  return states.includes("pending") || states.includes("unknown") || (isLate && states.some(Boolean));
}
