/**
 * One call through the gate, from the first request to its result.
 *
 * 1. It is posted, and the server answers with its id.
 * 2. It is asked for by that id until it has a result.
 * 3. If it is a `by_caller` write, it becomes claimable once it is approved. The client claims it, enters the user's
 *    function, and reports how that ended.
 *
 * The server grants a claim only once, so any request may be sent again, and the function is entered at most once.
 */

import type { Call, Claim, Result } from "./documents.js";
import { Pending } from "./errors.js";
import { reportOf, type Run, ToolError, UNKNOWN_REPORT } from "./functions.js";
import { type Answer, askedToWait, backOff, documentOf, now, type Request, type Server, sleep } from "./http.js";
import { parse } from "./json.js";

// A write is soon asked for by its id alone: after a restore, the same post would be a new proposal.
const FIRST_WAIT = 2;
const LONGEST_WAIT = 25; // Proxies tend to end a silent request after 30 or 60 seconds.
const NO_ACCESS = [401, 403]; // Access may be given back, and the report is still true then.

export interface FollowOptions {
  /** The function of a `by_caller` tool. */
  run?: Run;
  /** Throw Pending after so many seconds. With none, wait until there is a result. */
  timeout?: number;
  /** Stop waiting. The call goes on, and a write that has been claimed is still run and reported. */
  signal?: AbortSignal;
}

export class Calling {
  readonly #end: number;
  #seen: Call | null = null;
  #sentAt = 0; // When the last request was sent.

  /**
   * `unreported` holds the reports that the server has yet to take, by the call's id. It belongs to the client, so that
   * if the server is away until the time runs out, the next try of this call sends the report.
   */
  constructor(
    private readonly server: Server,
    private readonly unreported: Map<string, string>,
    private readonly options: FollowOptions,
  ) {
    if (Number.isNaN(options.timeout)) throw new RangeError("timeout must be a number of seconds");
    this.#end = now() + (options.timeout ?? Infinity);
  }

  /** Post a call, or with no body ask for one, and follow it to its result. */
  async follow(firstPath: string, body?: string): Promise<Result> {
    const { signal } = this.options;
    let call = this.#readCall(await this.#send({ path: firstPath, body, wait: FIRST_WAIT, signal }));
    const path = `calls/${call.id}`;
    let refusedClaims = 0;
    while (call.result === null || this.unreported.has(call.id)) {
      const report = this.unreported.get(call.id);
      if (report !== undefined) {
        const answer = await this.#send({ path: `${path}/report`, body: report });
        if (!NO_ACCESS.includes(answer.status)) this.unreported.delete(call.id);
        call = this.#readCall(answer);
        continue;
      }
      if (call.claimable) {
        const wasEntered = await this.#claim(call);
        if (wasEntered) continue;
        await this.#pause(++refusedClaims);
      }
      if (this.#left <= 0) throw new Pending(call);
      call = this.#readCall(await this.#send({ path, wait: LONGEST_WAIT, signal }));
    }
    return call.result;
  }

  #readCall(answer: Answer): Call {
    this.#seen = documentOf<Call>(answer);
    return this.#seen;
  }

  get #left(): number {
    return Math.max(this.#end - now(), 0);
  }

  #pause(tries: number, atLeast = 0): Promise<void> {
    return sleep(Math.min(atLeast + backOff(tries), this.#left), this.options.signal);
  }

  /** Whether a status is worth another try. A 429 for a new call is our own limit, and a later one a proxy's. */
  #isTemporary(status: number): boolean {
    return status >= 500 || status === 408 || (status === 429 && this.#seen !== null);
  }

  /**
   * Send a request until it is answered or the time runs out.
   *
   * Every request is safe to send again. A claim whose answer was lost gets 409, and nothing is entered.
   */
  async #send(request: Request): Promise<Answer> {
    for (let tries = 1; ; tries++) {
      this.#sentAt = now();
      const answer = await this.server.send({ ...request, wait: Math.min(request.wait ?? 0, this.#left) });
      if (!(answer instanceof Error) && !this.#isTemporary(answer.status)) return answer;
      if (tries === 1) {
        const cause = answer instanceof Error ? (answer.cause ?? answer) : `HTTP ${answer.status}`;
        console.warn(`Countersign does not answer, and will be asked again: ${cause}`);
      }
      if (this.#left <= 0) throw new Pending(this.#seen);
      await this.#pause(tries, askedToWait(answer));
    }
  }

  /** Claim a write and enter the user's function, after which a report is due. False means that it was refused. */
  async #claim(call: Call): Promise<boolean> {
    const { run, signal } = this.options;
    if (!run) throw new TypeError(`${call.tool} is a by_caller tool, so this call needs run, the function to enter.`);
    signal?.throwIfAborted();
    const answer = await this.#send({ path: `calls/${call.id}/claim`, body: "{}" });
    if (answer.status === 409) return false;
    const claim = documentOf<Claim>(answer);
    const args = parse(claim.arguments);
    const deadline = new Date(claim.deadline);
    try {
      // This process may have been frozen, and by now someone may have settled the write.
      if (this.#isPast(deadline, answer)) {
        throw new ToolError("TIMEOUT", "The write's time ran out before it could be started.");
      }
      const context = { operationId: claim.operation_id, deadline, taskId: call.task, requestId: call.id };
      this.unreported.set(call.id, reportOf(await run(args, context)));
    } catch (error) {
      const isDeclined = error instanceof ToolError;
      if (!isDeclined) console.error(`${call.tool} broke off, so its outcome is reported as unknown`, error);
      this.unreported.set(call.id, isDeclined ? reportOf(error) : UNKNOWN_REPORT);
    }
    return true;
  }

  /** Whether a claim's deadline has passed, by our clock or the server's, whichever is ahead. */
  #isPast(deadline: Date, answer: Answer): boolean {
    const serverTime = Date.parse(answer.headers.get("Date") ?? "") + (now() - this.#sentAt) * 1000;
    return Date.now() >= deadline.getTime() || serverTime >= deadline.getTime();
  }
}
