/**
 * The rule for a call's id, by which the gate tells a replayed call from a new one.
 *
 * The model's own id will not do, because some servers give every call the same one. Nor will a step's number or the
 * history's length, which come round again in a later run and would fetch an earlier call's result. So the id is a
 * digest of the texts and call ids up to the model's reply, with the call's place in that reply.
 */

import { plainMessages } from "./json.js";

// Only these fields count. Times, usage and messages' own ids may change when a framework saves and loads a history.
const TEXTS = ["content", "text", "parts", "call_id", "tool_call_id", "toolCallId"];

/**
 * Make the id of the call at `place` in the model's reply, which is the last of `messages`.
 *
 * Make it once, when the model replies, and save it with the reply. It ends with the id that the model gave the call.
 */
export async function callId(messages: unknown, place: number, modelsId: string): Promise<string> {
  const digest = await sha256(JSON.stringify(textsIn(plainMessages(messages))));
  return `${digest.slice(0, 24)}.${place}-${modelsId}`;
}

export async function sha256(text: string): Promise<string> {
  const bytes = new Uint8Array(await crypto.subtle.digest("SHA-256", new TextEncoder().encode(text)));
  return Array.from(bytes, (byte) => byte.toString(16).padStart(2, "0")).join("");
}

function textsIn(value: any): string[] {
  if (typeof value === "string") return value ? [value] : [];
  if (Array.isArray(value)) return value.flatMap(textsIn);
  if (value === null || typeof value !== "object") return [];
  const ids = Array.isArray(value.tool_calls) ? value.tool_calls.map((call: any) => call?.id) : [];
  return textsIn([...TEXTS.map((field) => value[field]), ...ids]);
}
