/** Send an agent's tool calls through Countersign's gate, where a person approves each write. */

export { callId } from "./call-ids.js";
export { Client } from "./client.js";
export type { CallOptions, FollowOptions, WaitOptions } from "./client.js";
export type { Call, ListedCall, NoResultYet, ReadyCalls, Result, Tool } from "./documents.js";
export { GateError, Pending } from "./errors.js";
export { Accepted, ToolError } from "./functions.js";
export type { Context, Run } from "./functions.js";
