"""A provider's own error: the place that it names, and the finding that is about the same thing, if there is one.

A wrong explanation sends people further astray than none. So a finding explains an error only if providers refuse its
cause in those words, and the error names no other call, tool or message than the finding's.

Not every error refuses the request: a rate limit, an outage or a bad key would have met any other request too. Those
are known by their codes and words. Whatever else came back counts as a refusal, so that lint never passes it in CI.
"""

import re
from collections.abc import Iterable
from dataclasses import dataclass
from itertools import chain

from loops.transcripts.causes import CAUSES
from loops.transcripts.findings import Finding
from loops.transcripts.readers.parts import first, listed, mapping, string
from loops.transcripts.refusals.table import refusals_anywhere
from loops.transcripts.transcript import Transcript

_LONGEST_READ = 4000
_PATH = r"(?:\.\w+|\.?\[\w+\])*"
_MESSAGE = re.compile(rf"\b(?:messages|input|contents)(?:\.?\[(\d{{1,9}})\]|\.(\d{{1,9}})){_PATH}", re.IGNORECASE)
_MESSAGE_IN_WORDS = re.compile(r"\bmessage (?:at )?index (\d{1,9})")
_TOOL = re.compile(rf"\b(?:tools|functions)(?:\.?\[(\d{{1,9}})\]|\.(\d{{1,9}})){_PATH}")
_GEMINI_FUNCTION = re.compile(r"function_declarations\[(\d{1,9})\]")
_WORD = re.compile(r"[\w:.-]*\w")
# Providers place these at the call, at its result, or at whatever stands between them.
_SPREAD_RULES = ("unanswered_call", "open_call", "interleaved_message", "duplicate_result", "missing_call_id")
_UNRELATED_STATUS = r"(40[1-389]|429|49[89]|5\d\d)\b"
# The signs of an error that is not about what the request holds. They are sought in its words and in each of its codes.
_UNRELATED_SIGNS = (
    rf"(^|error code: |status code:? |HTTP ){_UNRELATED_STATUS}",
    r"rate.?limit|too many requests|throttl|resource.?exhausted|quota|usage limit",
    r"api.?key|authenticat|unauthori[sz]ed|permission.?(error|denied)|access.?denied|billing|balance|credits",
    r"overloaded|too busy|(service|currently|temporarily).?unavailable|^unavailable$|bad gateway|^api_error$",
    r"server.?(had an )?error|internal.?(server|error)|^internal$|try again later",
    r"timed out|timeout.?(error|exception)|(read|connect|gateway|request).?time-?out|deadline.?exceeded",
    r"connect(ion)?.?(error|reset|refused|closed)|cancell?ed|abort(ed|error)",
)
_UNRELATED = re.compile("|".join(_UNRELATED_SIGNS), re.IGNORECASE)
_BAD_REQUEST = re.compile(r"(^|error code: |status code:? |HTTP )(400|422)\b|^invalid_request_error$", re.IGNORECASE)
# Some providers call it a bad request when the fault is the account's.
_ACCOUNT = re.compile(r"API key|credit balance|insufficient balance|usage limit|billing hard limit", re.IGNORECASE)


@dataclass(frozen=True)
class ProviderError:
    words: str
    place: str = ""  # As the error spells it: "messages.3.content.0".
    message_index: int | None = None  # The message that it names, or else the finding's.
    finding: Finding | None = None
    is_refusal: bool = True  # False for a rate limit, an outage, or a fault of the account.

    @property
    def cause(self) -> str:
        if self.finding:
            return self.finding.cause
        return "Lint cannot explain this error: none of its rules is about the same thing."

    @property
    def mend(self) -> str:
        if self.finding:
            return self.finding.mend
        return "Start at the place that the error names." if self.place else "Go by the provider's own words."


def explain(transcript: Transcript, findings: Iterable[Finding]) -> ProviderError | None:
    """Tie the provider's recorded error to one of lint's `findings`, if any fits. None if no error was recorded."""
    if not transcript.refusal:
        return None
    words = " ".join(transcript.refusal[:_LONGEST_READ].split())
    place, index = _named_message(transcript, words)
    tool_place, tool = _named_tool(transcript, words)
    mentioned = set(_WORD.findall(words))
    ids = mentioned & _ids_in(transcript)
    for found in chain(findings, refusals_anywhere(transcript)):
        pattern = CAUSES[found.kind].refused_with
        if pattern and re.search(pattern, words) and _is_about(found, transcript, index, ids, tool):
            named = found.message_index if index is None else index
            return ProviderError(transcript.refusal, place or tool_place, named, found)
    if index is None:
        index = next((call.message_index for call in transcript.calls if call.call_id in ids), None)
    is_refusal = bool(place or tool_place) or _is_refusal(words, transcript.error_codes)
    return ProviderError(transcript.refusal, place or tool_place, index, is_refusal=is_refusal)


def _is_refusal(words: str, codes: tuple[str, ...]) -> bool:
    """Whether the error is about what the request holds.

    The words of a bad request may quote it, so a word such as "cancelled" in them is no sign of anything else.
    """
    if any(map(_BAD_REQUEST.search, (words, *codes))):
        return not (_ACCOUNT.search(words) or any(map(_UNRELATED.search, codes)))
    return not any(map(_UNRELATED.search, (words, *codes)))


def _is_about(found: Finding, transcript: Transcript, index: int | None, ids: set[str], tool: str) -> bool:
    """Whether a finding fits the message, the ids and the tool that the error names."""
    if found.message_index is None:
        return index is None and (not tool or not found.subject or found.subject == tool)
    if tool:
        return False
    if ids and found.subject:
        # An id can come back in a later round, so a message that the error names must fit as well.
        is_same_call = found.subject in ids or found.rule == "interleaved_message"
        return is_same_call and (index is None or _is_near(found, transcript, index))
    return index is None or _is_near(found, transcript, index)


def _is_near(found: Finding, transcript: Transcript, index: int) -> bool:
    """Whether the error's message is the finding's, or, for a rule about pairs, has only results between them."""
    if index == found.message_index:
        return True
    if found.rule not in _SPREAD_RULES and found.kind != "split_results":
        return False
    low, high = sorted((index, found.message_index or 0))
    between = (message for message in transcript.messages if low < message.index < high)
    return all(message.role == "tool" for message in between)


def _ids_in(transcript: Transcript) -> set[str]:
    """The ids of the calls, results and items, less the very short ones, which could be any word of the error."""
    ids = {each.call_id or "" for message in transcript.messages for each in message.calls_and_results}
    ids.update(string(mapping(entry).get("id")) for entry in transcript.request.entries)
    return {each for each in ids if len(each) > 1 and not each.isdecimal()}


def _named_message(transcript: Transcript, words: str) -> tuple[str, int | None]:
    match = _MESSAGE.search(words) or _MESSAGE_IN_WORDS.search(words)
    if match is None:
        return "", None
    index = int(next(number for number in match.groups() if number))
    # A trace numbers its messages afresh, so a place in one of its requests means nothing here.
    is_known = index < len(transcript.request.entries)
    return match[0], index if is_known else None


def _named_tool(transcript: Transcript, words: str) -> tuple[str, str]:
    """The place as the error spells it, and the name of the tool that stands there."""
    request = transcript.request
    match = _TOOL.search(words)
    place = match[0] if match else ""
    quoted = re.search(r"for function '([^']+)'", words)
    if quoted and quoted[1] in (request.tools or ()):
        return place or f"the tool {quoted[1]}", quoted[1]
    if match is None:
        return "", ""
    number = int(match[1] or match[2])
    tool = request.declarations[number] if number < len(request.declarations) else {}
    member = _GEMINI_FUNCTION.search(place)
    if member:
        functions = listed(first(tool, "functionDeclarations", "function_declarations"))
        tool = mapping(functions[int(member[1])]) if int(member[1]) < len(functions) else {}
    return place, string((mapping(first(tool, "function", "toolSpec")) or tool).get("name"))
