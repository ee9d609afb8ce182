"""The lint rules that hold for every provider. Each makes one pass over a paired transcript.

A rule only names the kind of fault and where it stands. `causes` has the words, and `refusals` has the rules that
differ between providers.
"""

import json
from collections.abc import Callable, Iterable, Iterator
from dataclasses import replace
from functools import cache
from typing import Any

from loops.core.arguments import ArgumentError, parse_object
from loops.core.markup import has_call_markup
from loops.core.sameness import sorted_text
from loops.transcripts.findings import Finding, Findings, describe, finding, shorten
from loops.transcripts.pairing import JOINING_FORMATS
from loops.transcripts.refusals import refusals
from loops.transcripts.transcript import Call, Message, Request, Result, Transcript

# These formats are written as things happen, so other lines may come between a call and its result.
_LOGS = ("claude-code", "codex", "openhands")


def lint(transcript: Transcript, since: int = 0) -> list[Finding]:
    """Every finding: first those that a provider refuses, and then the rest, each in the order of the messages.

    For a conversation that grows: the arguments of calls before the message `since` are not checked again.
    """
    findings = [*_unread(transcript), *refusals(transcript, since)]
    refused_ids = {found.call for found in findings if found.kind == "call_id_used_before"}
    findings += [found for found in _ids(transcript) if found.call not in refused_ids]
    findings += _arguments(transcript, since)
    findings += [*_unanswered(transcript), *_results(transcript), *_interleaved(transcript), *_markup(transcript)]
    findings += _repeated(transcript, since)
    findings.sort(key=_order)
    return findings


def _order(found: Finding) -> tuple[bool, int]:
    index = -1 if found.message_index is None else found.message_index
    return not found.is_refused, index


def _unread(transcript: Transcript) -> Findings:
    for attribute in transcript.cut_attributes:
        yield finding("cut_attribute", None, detail=attribute)
    if transcript.unread:
        yield finding("unread_content", None, detail=" or ".join(transcript.unread))
    for message in transcript.messages:
        if message.unread:
            yield finding("unread_content", message.index, detail=" or ".join(dict.fromkeys(message.unread)))


def _ids(transcript: Transcript) -> Findings:
    last_use: dict[tuple[str, str], Message] = {}
    for message in transcript.messages:
        for call in message.calls:
            if call.call_id is None:
                if call.needs_id:
                    yield finding("missing_call_id", message.index, call, describe(call))
                continue
            earlier = last_use.get((message.thread, call.call_id))
            last_use[message.thread, call.call_id] = message
            if earlier and _same_reply(earlier, message):
                yield finding("duplicate_call_id", message.index, call)
            elif earlier:
                yield finding("reused_call_id", message.index, call, str(earlier.index))


def _same_reply(one: Message, other: Message) -> bool:
    return one is other or (one.round is not None and one.round == other.round)


def _arguments(transcript: Transcript, since: int) -> Findings:
    request, tools = transcript.request, transcript.request.tools
    for call in transcript.calls:
        if call.message_index < since:
            continue
        if tools is not None and call.tool not in tools and not (call.built_in or request.has_more_tools):
            yield finding("unknown_tool", call.message_index, call)
        if call.free_form:
            continue
        try:
            arguments = parse_object(call.arguments)
        except ArgumentError as error:
            problem = str(error).removeprefix("arguments: ")
            yield finding(_why_unusable(call.arguments, transcript.format), call.message_index, call, problem)
            continue
        if tools and not call.built_in:
            violation = _schema_check()(tools.get(call.tool), arguments)
            if violation:
                yield finding("schema_violation", call.message_index, call, violation)


def _why_unusable(arguments: str, format_name: str) -> str:
    """The kind of finding for arguments that are not a usable JSON object."""
    if not arguments.strip():
        return "empty_arguments"
    try:
        value = json.loads(arguments, parse_int=len)
    except json.JSONDecodeError as error:
        if error.msg.startswith("Unterminated") or error.pos >= len(arguments.rstrip()):
            return "cut_arguments"
        return "joined_arguments" if error.msg == "Extra data" else "invalid_arguments"
    except RecursionError:
        return "invalid_arguments"
    if isinstance(value, dict):
        return "invalid_arguments"
    return "input_not_an_object" if format_name in ("anthropic", "bedrock", "gemini") else "arguments_not_an_object"


@cache
def _schema_check() -> Callable[[Any, dict[str, Any]], str | None]:
    """Import the check on first use. It is much of the command's start-up time and memory, and logs have no tools."""
    from loops.transcripts.schemas import violation

    return violation


def _unanswered(transcript: Transcript) -> Findings:
    """Calls without a result. This walks backwards, to know whether the call's own thread went on after it."""
    is_log = transcript.format in _LOGS
    last: dict[str, Message] = {}
    gone_on: set[str] = set()
    for message in reversed(transcript.messages):
        # A log is written as results arrive, so one that ends among them has not moved on.
        if message.aside or (is_log and message.role == "tool"):
            continue
        end = last.setdefault(message.thread, message)
        if not _same_reply(end, message):
            gone_on.add(message.thread)
        for call in message.calls:
            if call.result is not None:
                continue
            if message.thread in gone_on and not call.may_wait:
                yield finding("unanswered_call", message.index, call)
            elif transcript.request.api and not (message.in_reply or call.may_wait):
                yield finding("open_request", message.index, call)
            else:
                yield finding("open_call", message.index, call)


def _results(transcript: Transcript) -> Findings:
    for message in transcript.messages:
        for result in message.results:
            if result.may_stray and result.call is None:
                continue
            # Where the call lacks its id too, that finding covers both.
            if result.needs_id and not result.call_id and (result.call is None or result.call.call_id):
                yield finding("missing_call_id", message.index, result.call, "this result")
            if result.repeats:
                yield replace(finding("duplicate_result", message.index, result.repeats), call=None)
            elif result.call is None:
                yield _orphan(result, transcript.request)


def _orphan(result: Result, request: Request) -> Finding:
    name, call_id = shorten(result.call_id or result.tool or "no id"), result.call_id or ""
    if not request.history_at_provider:
        return finding("orphan_result", result.message_index, detail=name, subject=call_id)
    return replace(finding("result_of_stored_call", result.message_index, None, name, call_id), severity="info")


def _interleaved(transcript: Transcript) -> Findings:
    """Messages that stand between a call and its result."""
    if transcript.format in _LOGS:
        return
    # Responses takes nothing but calls between a call and its result. The others that join replies take any part.
    joins = transcript.format in JOINING_FORMATS and transcript.format != "responses"
    waits: dict[str, tuple[int, Call, Message]] = {}  # By thread: of the calls so far, the one whose result comes last.
    for message in transcript.messages:
        if message.thread in waits and not message.aside:
            until, awaited, asker = waits[message.thread]
            is_sibling = (message.calls or joins) and _same_reply(message, asker)
            speaks = not message.results or (message.text and transcript.format == "anthropic")
            if message.index < until and speaks and not is_sibling:
                yield replace(finding("interleaved_message", message.index, awaited), call=None)
            elif "text_before_result" in message.quirks and transcript.format == "anthropic":
                yield replace(finding("content_before_result", message.index, awaited), call=None)
        for call in message.calls:
            if call.result and not call.may_wait:
                latest = waits[message.thread][0] if message.thread in waits else 0
                if call.result.message_index > latest:
                    waits[message.thread] = call.result.message_index, call, message


def _markup(transcript: Transcript) -> Findings:
    for message in transcript.messages:
        if message.role == "assistant" and message.text and has_call_markup(message.text):
            yield finding("markup_in_answer", message.index)


def _repeated(transcript: Transcript, since: int) -> Findings:
    """The same call in three or more rounds in a row. It is reported once, at its third round."""
    threads: dict[str, dict[int, list[Call]]] = {}
    for message in transcript.messages:
        if message.round:
            threads.setdefault(message.thread, {}).setdefault(message.round, []).extend(message.calls)
    for thread in threads.values():
        if len(thread) < 3:
            continue
        rounds = list(thread.values())
        new_rounds = (at for at, calls in enumerate(rounds) if calls and calls[-1].message_index >= since)
        first_new = next(new_rounds, len(rounds))
        for call in _third_in_a_row(rounds[max(first_new - 3, 0) :]):
            if call.message_index >= since:
                yield finding("repeated_call", call.message_index, call)


def _third_in_a_row(rounds: Iterable[list[Call]]) -> Iterator[Call]:
    before: list[Call] = []
    runs: dict[tuple[str, str], int] = {}  # For how many rounds each repeated call of the round before has been made.
    for calls in rounds:
        # Comparing arguments costs more than comparing names, so it waits until a name recurs.
        tools = {call.tool for call in calls} & {call.tool for call in before}
        earlier = {(call.tool, sorted_text(call.arguments)) for call in before if call.tool in tools}
        made = {(call.tool, sorted_text(call.arguments)): call for call in calls if call.tool in tools}
        runs = {key: runs.get(key, 1) + 1 for key in made if key in earlier}
        yield from (made[key] for key, length in runs.items() if length == 3)
        before = calls
