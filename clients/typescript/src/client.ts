/** What the client can do. The methods are those of the Python client, and all times are in seconds. */

import { Calling, type FollowOptions } from "./calling.js";
import type { Call, ReadyCalls, Result, Tool } from "./documents.js";
import { reportOf } from "./functions.js";
import { Server } from "./http.js";
import { plainMessages, stringify } from "./json.js";

export type { FollowOptions };

export interface CallOptions extends FollowOptions {
  /** Your name for the conversation. */
  session: string | number;
  /** Your name for this call. The same one in the same session is always the same call. */
  callId: string;
  /** The conversation so far, for the approver. */
  messages?: unknown;
  context?: Record<string, unknown>;
  reference?: string;
  url?: string;
  onBehalfOf?: string;
}

export interface WaitOptions {
  /** For how many seconds the answer may be held. */
  wait?: number;
  signal?: AbortSignal;
}

export class Client {
  readonly #server: Server;
  readonly #agent: string;
  readonly #unreported = new Map<string, string>();

  constructor(url: string, token: string, agent: string) {
    this.#server = new Server(url, token);
    this.#agent = `agents/${encodeURIComponent(agent)}`;
  }

  /** Fetch the agent's tools, as Chat Completions takes them. */
  async tools(): Promise<Tool[]> {
    return (await this.#server.ask<{ items: Tool[] }>({ path: `${this.#agent}/tools` })).items;
  }

  /**
   * Wait for the call's result, through restarts of the server, and return what the model is to be told.
   *
   * Give `args` as the model's own text where you have it, since parsing it may have rounded a number. Throws Pending
   * after `timeout` seconds, and GateError if the server refuses.
   */
  async call(tool: string, args: string | object, options: CallOptions): Promise<Result> {
    const body = stringify({
      session: options.session,
      call_id: options.callId,
      tool,
      arguments: typeof args === "string" ? args : stringify(args),
      context: options.context,
      messages: plainMessages(options.messages),
      reference: options.reference,
      url: options.url,
      on_behalf_of: options.onBehalfOf,
    });
    return new Calling(this.#server, this.#unreported, options).follow(`${this.#agent}/calls`, body);
  }

  /** Go on as `call` does, with a call that the server has already. This can never propose a write. */
  async resume(id: string, options: FollowOptions = {}): Promise<Result> {
    return new Calling(this.#server, this.#unreported, options).follow(pathOf(id));
  }

  /** Fetch a call. `wait` holds the answer until the call has a result or is claimable. */
  async get(id: string, { wait, signal }: WaitOptions = {}): Promise<Call> {
    return this.#server.ask({ path: pathOf(id), wait, signal });
  }

  /** Withdraw a call unless it has been sent, and return it. Its `code` is NOT_RUN if it was withdrawn. */
  async cancel(id: string): Promise<Call> {
    return this.#server.ask({ path: `${pathOf(id)}/cancel`, body: "{}" });
  }

  /** List the writes that have become ready since `cursor`. `wait` holds the answer until there is one. */
  async ready(cursor?: string | null, { wait, signal }: WaitOptions = {}): Promise<ReadyCalls> {
    return this.#server.ask({ path: `${this.#agent}/calls`, cursor, wait, signal });
  }

  /**
   * Report the conversation with no call. A customer's new message takes back approvals of unsent writes.
   *
   * `task` is null if there is no such session.
   */
  async addMessages(session: string | number, messages: unknown): Promise<{ task: string | null }> {
    const body = stringify({ session, messages: plainMessages(messages) });
    return this.#server.ask({ path: `${this.#agent}/messages`, body });
  }

  /**
   * Say how a `by_caller` write ended, after its function returned `Accepted` or broke off. Returns the call.
   *
   * `ending` is what the function would have returned, or the ToolError that it would have thrown.
   */
  async report(id: string, ending: unknown): Promise<Call> {
    return this.#server.ask({ path: `${pathOf(id)}/report`, body: reportOf(ending) });
  }
}

function pathOf(id: string): string {
  return `calls/${encodeURIComponent(id)}`;
}
