"""What lint can say: each rule's severity, cause and mend."""

from dataclasses import dataclass
from typing import Literal

from loops.transcripts.transcript import Call

Severity = Literal["error", "warning", "info"]

RULES: dict[str, tuple[Severity, str, str]] = {
    "unanswered_call": (
        "error",
        "The conversation goes on, but {call} never gets a result.",
        "Add its result straight after the call, even if the tool failed or did not run.",
    ),
    "open_call": (
        "info",
        "The transcript ends before {call} has a result.",
        "That is usual in finished runs, but a provider would refuse it as it is: to go on, add the result first.",
    ),
    "orphan_result": (
        "error",
        "The result for {detail} answers no earlier call.",
        "Restore the assistant message that made the call, or drop the result; trim history by whole rounds.",
    ),
    "duplicate_result": (
        "error",
        "This is a second result for {call}.",
        "Keep one result for each call; a retry should replace the first, not follow it.",
    ),
    "interleaved_message": (
        "error",
        "This message stands between {call} and its result.",
        "Move it before the round's calls or after the last of their results.",
    ),
    "duplicate_call_id": (
        "error",
        "The id of {call} is given to another call of the same reply.",
        "Give each call an id of its own, and put the same id on its result.",
    ),
    "missing_call_id": (
        "error",
        "There is no id on {detail}, and this format pairs calls and results by id.",
        "Put the same non-empty id on the call and on its result; make one up if the server gave none.",
    ),
    "reused_call_id": (
        "warning",
        "The id of {call} was already used in message {detail}.",
        "Pair results with the latest call, and rename the id for servers that need ids to be unique.",
    ),
    "invalid_arguments": (
        "error",
        "The arguments of {call} cannot be used: {detail}.",
        "Answer with an error instead of running the tool; if the text is cut short, raise the output token limit.",
    ),
    "unknown_tool": (
        "error",
        "The request does not declare the tool of {call}.",
        "Declare the tool, or answer with an error that lists the tools there are.",
    ),
    "schema_violation": (
        "error",
        "The arguments of {call} break the tool's schema: {detail}.",
        "Answer with an error that names the field, and make the field's description clearer if it recurs.",
    ),
    "missing_reasoning": (
        "error",
        "This assistant message has no reasoning_content, which DeepSeek needs back when it thinks with tools.",
        'Send reasoning_content as the model gave it, or "" where it gave none.',
    ),
    "forced_choice_with_thinking": (
        "error",
        "tool_choice forces a call, which DeepSeek refuses while it thinks.",
        "Leave tool_choice out, or turn thinking off.",
    ),
    "empty_assistant": (
        "error",
        "This assistant message has neither content nor calls.",
        'Drop the message, or send "" as its content.',
    ),
    "empty_tool_calls": (
        "error",
        "tool_calls is an empty list, which providers refuse.",
        "Leave the key out of a message that makes no calls.",
    ),
    "non_string_result": (
        "error",
        "This result's content is neither a string nor a list of text parts.",
        "Serialise the value to a JSON string before you send it.",
    ),
    "markup_in_answer": (
        "warning",
        "The text holds tool-call markup, so the model probably meant a call that the server did not parse.",
        "Check the server's chat template and tool-call parser, and never run a call taken from text.",
    ),
    "repeated_call": (
        "warning",
        "The model makes {call} for the third round running, with the same arguments.",
        "Make the result say what to do next, and bound the number of rounds.",
    ),
    "missing_tool_name": (
        "error",
        "There is no tool's name on {call}.",
        "Send the name that the model gave; when joining a stream, do not let a later empty name overwrite it.",
    ),
    "call_id_too_long": (
        "error",
        "The id of {call} is too long: {detail}.",
        "Put the same shorter id, such as a hash of this one, on the call and on its result.",
    ),
    "unknown_role": (
        "error",
        "The provider refuses this message's role: {detail}.",
        "Use one of those roles. Instructions and results each have a place of their own in every API.",
    ),
    "missing_signature": (
        "error",
        "There is no thought signature on {call}, and Gemini 3 needs one on each step of the present turn.",
        "Send the model's reply back whole, with its signature on the call that it came on.",
    ),
    "lone_reasoning": (
        "error",
        "This reasoning item has no message or call of the model after it.",
        "Send the item that came with it too, or drop both; trim history by whole rounds.",
    ),
    "malformed_request": (
        "error",
        "The provider refuses this shape: {detail}.",
        "Write it as the provider's API reference does, or let the provider's SDK build it.",
    ),
    "unread_content": (
        "warning",
        "Lint did not understand {detail}, and it may hold a call or a result.",
        "Look at it yourself, or save it in a format that lint reads: other findings may be wrong or missing.",
    ),
}

OPEN_REQUEST = "The request ends before {call} has a result, so a provider would refuse it as it is."


@dataclass(frozen=True, slots=True)
class Finding:
    rule: str
    severity: Severity
    message_index: int | None  # None: about the whole request.
    cause: str
    mend: str
    call: Call | None = None  # Set where that call, or its paired result, is at fault.

    @property
    def text(self) -> str:
        return f"{self.cause} {self.mend}"


def finding(rule: str, index: int | None, call: Call | None = None, detail: str = "") -> Finding:
    """A finding that stands at `call`, if it has one."""
    severity, cause, mend = RULES[rule]
    cause = cause.format(call=describe(call) if call else "", detail=shorten(detail, 300))
    return Finding(rule, severity, index, cause, mend, call)


def describe(call: Call) -> str:
    name = f"the call to {shorten(call.tool)}" if call.tool else "a nameless call"
    return f"{name} ({shorten(call.call_id)})" if call.call_id else name


def shorten(text: str, limit: int = 80) -> str:
    """Cut from the middle: a schema error names its field first and its rule last."""
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-limit // 2 :]}"
