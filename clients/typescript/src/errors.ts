/** What the client throws. */

import type { Call, NoResultYet } from "./documents.js";

const WAITING = "This request has no result yet. It is usually waiting for a person's approval.";
const UNKNOWN = "This request was sent, and it is not yet known whether it happened. That is being checked.";
const WARNING = "Do not say that it is done, and do not request it again.";
const UNREACHED =
  "The request may or may not have reached its server, which does not answer. Do not say that it is done.";

/** The server refused a request. `status` is its HTTP status. */
export class GateError extends Error {
  override name = "GateError";

  constructor(
    readonly status: number,
    readonly detail: string,
  ) {
    super(`${status}: ${detail}`);
  }
}

/** The time ran out, and the call goes on. Make the same call to wait again. `result` is fit to tell a model. */
export class Pending extends Error {
  override name = "Pending";
  readonly result: NoResultYet;

  /** `call` is as it was last seen, or null if the server never answered. */
  constructor(readonly call: Call | null) {
    const result = noResultYet(call);
    super(result.message);
    this.result = result;
  }
}

function noResultYet(call: Call | null): NoResultYet {
  if (call === null) return { status: "unknown", message: UNREACHED };
  const isUnknown = call.outcome === "unknown";
  return {
    status: isUnknown ? "unknown" : "pending",
    request_id: call.id,
    link: call.link,
    message: `${isUnknown ? UNKNOWN : WAITING} ${WARNING}`,
  };
}
