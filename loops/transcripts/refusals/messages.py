"""Checks of roles, calls, results and reasoning. `table` says which provider wants which."""

import re

from loops.transcripts.findings import Findings, finding, shorten
from loops.transcripts.readers.parts import listed, mapping, string
from loops.transcripts.refusals.sent import Sent
from loops.transcripts.request import bare_name
from loops.transcripts.transcript import Call, Message


def roles(sent: Sent, allowed: tuple[str, ...]) -> Findings:
    for message in sent.messages:
        if message.named_role and message.named_role not in allowed:
            detail = f"it takes {', '.join(allowed)}, and not {shorten(message.named_role, 40)}"
            yield finding("unknown_role", message.index, detail=detail)


def system_first(sent: Sent) -> Findings:
    if sent.messages and sent.messages[0].named_role == "system":
        yield finding("system_first", 0)


def call_before_user(sent: Sent) -> Findings:
    if sent.messages and sent.messages[0].calls and not sent.request.history_at_provider:
        yield finding("call_before_user", 0, sent.messages[0].calls[0])


def chat_shapes(sent: Sent) -> Findings:
    """Report the faults that the reader of Chat Completions has noted, which are found in a bare list too."""
    for message in sent.messages:
        for quirk in message.quirks:
            if quirk in ("empty_assistant", "empty_tool_calls", "non_string_result"):  # Each has a cause of its name.
                yield finding(quirk, message.index, message.results[0].call if message.results else None)


def nameless_calls(sent: Sent) -> Findings:
    for message, call in sent.calls:
        if not call.tool:
            yield finding("missing_tool_name", message.index, call)


def call_ids(sent: Sent, longest: int | None = None, pattern: str = "") -> Findings:
    for message, call in sent.calls:
        call_id = call.call_id or ""
        if longest and len(call_id) > longest:
            detail = f"it has {len(call_id)} characters, and the limit is {longest}"
            yield finding("call_id_too_long", message.index, call, detail)
        elif call_id and pattern and not re.fullmatch(pattern, call_id):
            yield finding("call_id_pattern", message.index, call, pattern)


def ids_used_once(sent: Sent) -> Findings:
    """Report an id that an earlier round used. Two calls of one reply that share an id are a fault in `rules`."""
    first_use: dict[str, Message] = {}
    for message, call in sent.calls:
        if call.call_id:
            earlier = first_use.setdefault(call.call_id, message)
            if earlier.round != message.round:
                yield finding("call_id_used_before", message.index, call, str(earlier.index))


def call_names(sent: Sent, pattern: str) -> Findings:
    for message, call in sent.calls:
        if call.tool and not re.fullmatch(pattern, call.tool):
            yield finding("call_name_pattern", message.index, call, pattern)


def arguments_as_text(sent: Sent) -> Findings:
    for message, call in sent.calls:
        if "object_arguments" in call.quirks:
            yield finding("object_arguments", message.index, call)


def chat_calls(sent: Sent) -> Findings:
    for message, call in sent.calls:
        if sent.transcript.format != "chat":
            yield finding("foreign_call", message.index, call, sent.transcript.format)
        elif "no_type" in call.quirks:
            yield finding("call_without_type", message.index, call)
        elif "flat" in call.quirks:
            yield finding("flat_call", message.index, call)


def call_items(sent: Sent) -> Findings:
    for message, call in sent.calls:
        if message.named_role:
            yield finding("call_in_message", message.index, call)
        elif "no_type" in message.quirks:
            yield finding("call_without_type", message.index, call)


def speakers(sent: Sent) -> Findings:
    """Calls are the assistant's, and results are the user's."""
    for message in sent.messages:
        if message.calls and message.named_role == "user":
            yield finding("call_from_user", message.index, message.calls[0])
        if message.results and message.named_role == "assistant":
            yield finding("result_from_assistant", message.index)


def results_as_text(sent: Sent) -> Findings:
    for message in sent.messages:
        if "object_result" in message.quirks:
            yield finding("object_result", message.index)


def gemini_results(sent: Sent) -> Findings:
    for message in sent.messages:
        if "object_wanted" in message.quirks:
            yield finding("result_not_an_object", message.index)
        if not all(result.tool for result in message.results):
            yield finding("nameless_result", message.index)


def named_function_results(sent: Sent) -> Findings:
    for message in sent.messages:
        if message.named_role == "function" and not all(result.tool for result in message.results):
            yield finding("nameless_result", message.index)


def results_together(sent: Sent) -> Findings:
    for message in sent.messages:
        answered = [(call.result.message_index, call) for call in message.calls if call.result and not call.may_wait]
        earliest = min((index for index, _ in answered), default=0)
        for index, call in answered:
            if index != earliest:
                yield finding("split_results", index, call)


def signatures(sent: Sent) -> Findings:
    """Of parallel calls, only the first is signed."""
    firsts: dict[int | None, Call] = {}
    for message in sent.present_turn:
        if message.calls:
            firsts.setdefault(message.round, message.calls[0])
    for call in firsts.values():
        if not call.signed and "__thought__" not in (call.call_id or ""):  # LiteLLM packs the signature into the id.
            yield finding("missing_signature", call.message_index, call)


def lone_reasoning(sent: Sent) -> Findings:
    """Report a reasoning item that no item of the model's follows.

    In a bare list, only an item with an id is sure to have come from the API that keeps such items paired.
    """
    lone: list[Message] = []  # The reasoning items since the last item of another kind.
    reported: list[Message] = []
    awaited = -1  # The index of the last result that a call so far will get. Before it, `rules` reports any item.
    for message in sent.messages:
        if _is_reasoning_item(message):
            if message.index > awaited and (sent.request.api or "stored_reasoning" in message.quirks):
                lone.append(message)
        else:
            if message.role not in ("assistant", "other"):  # An `item_reference` may stand for the item that followed.
                reported += lone
            lone = []
        awaited = max([awaited, *(call.result.message_index for call in message.calls if call.result)])
    for message in reported + lone:
        yield finding("lone_reasoning", message.index, subject=string(sent.entry_of(message).get("id")))


def _is_reasoning_item(message: Message) -> bool:
    return "stored_reasoning" in message.quirks or "reasoning" in message.quirks


def item_ids(sent: Sent) -> Findings:
    prefixes = {"function_call": "fc", "custom_tool_call": "ctc"}
    seen: set[str] = set()
    for index, item in sent.entries:
        item_id = item.get("id")
        if not isinstance(item_id, str):
            continue
        prefix = prefixes.get(string(item.get("type")), "")
        if not item_id:
            yield finding("item_id", index, detail="is empty")
        elif not item_id.startswith(prefix):
            yield finding("item_id", index, detail=f"is {shorten(item_id)}, and must begin with {prefix}")
        elif item_id in seen:
            yield finding("duplicate_item", index, detail=item_id, subject=item_id)
        seen.add(item_id)


def reasoning_summaries(sent: Sent) -> Findings:
    for index, item in sent.entries:
        if item.get("type") == "reasoning" and item.get("summary") is None:
            yield finding("reasoning_without_summary", index)


def _deepseek_thinks(sent: Sent) -> bool:
    if sent.request.thinking is None:
        return bare_name(sent.request.model) != "deepseek-chat"
    return sent.request.thinking


def _wants_reasoning_back(sent: Sent) -> bool:
    return _deepseek_thinks(sent) and sent.request.tools is not None


def deepseek_choice(sent: Sent) -> Findings:
    if _deepseek_thinks(sent) and sent.request.forces_call:
        yield finding("forced_choice_with_thinking", None)


def reasoning_content(sent: Sent) -> Findings:
    if _wants_reasoning_back(sent):
        for message in sent.messages:
            if "no_reasoning_content" in message.quirks:
                yield finding("missing_reasoning", message.index)


def thinking_blocks(sent: Sent) -> Findings:
    if not _wants_reasoning_back(sent):
        return
    settled: set[int | None] = set()
    for message in sent.messages:
        blocks = listed(sent.entry_of(message).get("content"))
        if any(mapping(block).get("type") == "thinking" for block in blocks):
            settled.add(message.round)
        elif message.calls and message.round not in settled:
            settled.add(message.round)
            yield finding("missing_thinking_block", message.index)


def reasoning_items(sent: Sent) -> Findings:
    """Report a reply with calls that does not start with its reasoning. DeepSeek wants the content, not a summary."""
    if not _wants_reasoning_back(sent):
        return
    replies: dict[int | None, list[Message]] = {}
    for message in sent.present_turn:
        replies.setdefault(message.round, []).append(message)
    for items in replies.values():
        content = listed(sent.entry_of(items[0]).get("content"))
        has_reasoning = _is_reasoning_item(items[0]) and any(mapping(part).get("text") for part in content)
        if any(item.calls for item in items) and not has_reasoning:
            yield finding("missing_reasoning_item", items[0].index)


def claude_thinking(sent: Sent) -> Findings:
    thinking = mapping(sent.request.settings.get("thinking"))
    if thinking.get("type") != "enabled":
        return
    if sent.request.forces_call:
        yield finding("forced_choice_with_thinking", None)
    budget = thinking.get("budget_tokens")
    if isinstance(budget, int) and budget < 1024:
        yield finding("thinking_budget", None, detail=str(budget))
