/** Resume the conversations whose writes have become ready. */

import type { Client } from "../client.js";
import { sleep } from "../http.js";
import { isOutage, Unavailable } from "./gated-calls.js";

const LONGEST_POLL = 25;
const RESUMED_AT_ONCE = 10;
// `ready` does not list a decision again, so a resume must outlast an outage of the model or the helpdesk. But a try may
// cost tokens, so the pauses double up to an hour, and the tries end after about a day.
const TRIES = 33;
const LONGEST_PAUSE = 3600;
const LONGEST_PAUSE_IN_AN_OUTAGE = 60; // One of Countersign's, which is waited out however long it lasts.

/** Run a conversation on, and deliver its answer. */
type Resume = (session: string) => Promise<unknown>;

/** Go on until `signal` aborts. It begins with the last 7 days, so it catches up after a restart. */
export async function follow(client: Client, resume: Resume, signal?: AbortSignal): Promise<void> {
  const busy = new Set<Promise<unknown>>();

  async function inTurn(work: () => Promise<unknown>): Promise<void> {
    while (busy.size >= RESUMED_AT_ONCE) await Promise.race(busy);
    const working = work();
    const over: Promise<unknown> = working.catch(() => {}).then(() => busy.delete(over));
    busy.add(over);
    await working;
  }

  async function keepResuming(session: string): Promise<void> {
    let outages = 0;
    let failures = 0;
    while (!signal?.aborted) {
      try {
        return await inTurn(() => resume(session));
      } catch (error) {
        const pause =
          error instanceof Unavailable
            ? Math.min(2 ** ++outages, LONGEST_PAUSE_IN_AN_OUTAGE)
            : Math.min(2 ** ++failures, LONGEST_PAUSE);
        if (failures >= TRIES) {
          return console.error("The conversation %j could not be resumed, and is left as it is:", session, error);
        }
        console.warn("The conversation %j could not be resumed, and will be tried again:", session, String(error));
        await sleep(pause, signal).catch(() => {});
      }
    }
  }

  let cursor: string | undefined;
  while (!signal?.aborted) {
    try {
      const page = await client.ready(cursor, { wait: LONGEST_POLL, signal });
      for (const session of new Set(page.items.map((call) => call.session))) {
        if (session === null) continue;
        // A long backlog is read no faster than it is worked off.
        while (busy.size >= RESUMED_AT_ONCE) await Promise.race(busy);
        void keepResuming(session);
      }
      cursor = page.next;
    } catch (error) {
      if (signal?.aborted) return;
      if (!isOutage(error)) throw error;
      console.warn("Countersign does not answer, and will be asked again:", String(error));
      await sleep(1);
    }
  }
}
