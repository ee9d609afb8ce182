/** Requests to the server, and when one is worth sending again. All times are in seconds. */

import { GateError } from "./errors.js";
import { parse } from "./json.js";

const SECONDS_TO_ANSWER = 10; // Beyond the time for which the server is asked to hold its answer.
const SECONDS_TO_CHECK = 300; // A claim runs the tool's hooks, and to give up on it would leave the write unknown.
const LONGEST_WAIT = 290; // Node.js ends a request that has been silent for 300 seconds.
const LONGEST_RETRY_AFTER = 30;

export interface Request {
  path: string;
  body?: string;
  wait?: number;
  cursor?: string | null;
  signal?: AbortSignal;
}

export interface Answer {
  url: string;
  status: number;
  headers: Headers;
  text: string;
}

export class Server {
  readonly #base: string;
  readonly #headers: Record<string, string>;

  constructor(url: string, token: string) {
    if (!/^https?:\/\/[^\s/?#@]+(\/[^\s?#]*)?$/i.test(url) || !URL.canParse(url)) {
      throw new TypeError("url must be Countersign's address, such as https://countersign.example.com");
    }
    if (typeof token !== "string" || !/^[!-~]+$/.test(token.trim())) {
      throw new TypeError("token must be one that 'countersign token' printed");
    }
    this.#base = `${url.replace(/\/+$/, "")}/api/v1/`;
    this.#headers = { Authorization: `Bearer ${token.trim()}`, "Content-Type": "application/json" };
  }

  /** Send a request once. The network's error is returned, and only the caller's own abort is thrown. */
  async send({ path, body, wait = 0, cursor, signal }: Request): Promise<Answer | Error> {
    const url = new URL(this.#base + path);
    const held = Math.min(wait, LONGEST_WAIT);
    if (held) url.searchParams.set("wait", held.toFixed(3));
    if (cursor) url.searchParams.set("cursor", cursor);
    const patience = Math.max(held, 0) + (path.endsWith("/claim") ? SECONDS_TO_CHECK : SECONDS_TO_ANSWER);
    signal?.throwIfAborted();
    const limit = new AbortController();
    const abort = () => limit.abort(new Error("Countersign did not answer in time."));
    const timer = setTimeout(abort, patience * 1000);
    signal?.addEventListener("abort", abort);
    try {
      const response = await fetch(url, {
        method: body === undefined ? "GET" : "POST",
        headers: this.#headers,
        body,
        redirect: "manual", // Following one would turn a POST into a GET.
        signal: limit.signal,
      });
      return { url: url.href, status: response.status, headers: response.headers, text: await response.text() };
    } catch (error) {
      signal?.throwIfAborted();
      return error instanceof Error ? error : new Error(String(error));
    } finally {
      clearTimeout(timer);
      signal?.removeEventListener("abort", abort);
    }
  }

  /**
   * Send a request, and give its document.
   *
   * A server that is away is asked again for as long as the request may wait, and a busy one for a while. After that
   * the failure is thrown: a GateError, or fetch's own error if nothing answered.
   */
  async ask<T>(request: Request): Promise<T> {
    const began = now();
    const waitUntil = began + (request.wait ?? 0);
    for (let tries = 1; ; tries++) {
      const answer = await this.send(request);
      const isAway = answer instanceof Error || answer.status >= 500;
      const seconds = askedToWait(answer);
      const giveUpAt = Math.max(waitUntil, seconds ? began + LONGEST_RETRY_AFTER : began);
      if (!isAway || now() + seconds >= giveUpAt) {
        if (answer instanceof Error) throw answer;
        return documentOf(answer);
      }
      await sleep(seconds + backOff(tries), request.signal);
      request = { ...request, wait: Math.max(waitUntil - now(), 0) };
    }
  }
}

export function documentOf<T>(answer: Answer): T {
  let found;
  try {
    found = parse(answer.text);
  } catch {
    throw new GateError(answer.status, `${answer.url} does not answer as Countersign does.`);
  }
  if (answer.status !== 200) throw new GateError(answer.status, String(found?.detail ?? answer.text));
  return found;
}

/** Give the seconds of a Retry-After header, or 0. */
export function askedToWait(answer: Answer | Error): number {
  const seconds = answer instanceof Error ? "" : (answer.headers.get("Retry-After") ?? "");
  return /^\d+$/.test(seconds) ? Math.min(Number(seconds), LONGEST_RETRY_AFTER) : 0;
}

/** Give the seconds to pause. They are jittered, so that those who failed together do not return together. */
export function backOff(tries: number): number {
  return Math.min(0.1 * 2 ** (tries - 1), 2) * (1 + Math.random() / 2);
}

/** Read a clock that is never set back. */
export function now(): number {
  return performance.now() / 1000;
}

export async function sleep(seconds: number, signal?: AbortSignal): Promise<void> {
  signal?.throwIfAborted();
  await new Promise<void>((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, seconds * 1000);
    signal?.addEventListener("abort", wake);
  });
  signal?.throwIfAborted();
}
