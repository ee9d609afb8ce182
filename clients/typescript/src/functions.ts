/** The function of a `by_caller` write: what it is given, how it can end, and how each ending is reported. */

import { stringify } from "./json.js";

// The server refuses a report that is past any of these limits.
const LARGEST_RESULT = 1_000_000;
const LONGEST_CODE = 200;
const LONGEST_MESSAGE = 100_000;
const LONGEST_REFERENCE = 2000;
const LONGEST_WITHIN = 100 * 365 * 86400;

export const UNKNOWN_REPORT = '{"unknown": true}';

export interface Context {
  /** For an idempotency key, which the tool's `reconcile` hook can look for. */
  operationId: string;
  deadline: Date;
  taskId: string;
  /** The call's id, which `report` takes. */
  requestId: string;
}

/** It gets the approved arguments. A number that JavaScript would round is given as a string. */
export type Run = (args: any, context: Context) => unknown;

/** The write definitely did not happen. The model is shown the code and the message. */
export class ToolError extends Error {
  override name = "ToolError";

  constructor(
    readonly code: string,
    message: string,
  ) {
    super(message);
  }
}

/** Return this from a write that the service has taken, and will finish `within` so many seconds. */
export class Accepted {
  readonly reference: string;

  constructor(
    reference: string | number,
    readonly data: unknown = null,
    readonly within = 86400,
  ) {
    this.reference = String(reference ?? "");
    if (!this.reference || this.reference.length > LONGEST_REFERENCE) {
      throw new RangeError(`Accepted needs the service's reference, of 1 to ${LONGEST_REFERENCE} characters`);
    }
    if (!(within > 0 && within <= LONGEST_WITHIN)) {
      throw new RangeError(`Accepted: within must be above 0 and at most ${LONGEST_WITHIN} seconds`);
    }
  }
}

/** Word the report of a function that returned `ending`, or threw it if it is an Error. */
export function reportOf(ending: unknown): string {
  if (ending instanceof ToolError) {
    const code = String(ending.code).slice(0, LONGEST_CODE) || "TOOL_ERROR";
    return stringify({ ok: false, error: { code, message: ending.message.slice(0, LONGEST_MESSAGE) } });
  }
  if (ending instanceof Error) return UNKNOWN_REPORT;
  if (ending instanceof Accepted) {
    const data = flawOf(ending.data) ? null : ending.data;
    return stringify({ accepted: { reference: ending.reference, data, within: Number(ending.within) } });
  }
  const flaw = flawOf(ending); // The write has happened, even if its value cannot be sent.
  return stringify({ ok: true, data: flaw ? { note: `The write happened, but its result ${flaw}.` } : ending });
}

function flawOf(value: unknown): string {
  try {
    return new TextEncoder().encode(stringify(value)).length > LARGEST_RESULT ? "is too large to show" : "";
  } catch {
    return "cannot be written as JSON";
  }
}
