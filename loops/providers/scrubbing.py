"""Keeps the API key out of everything that is stored or shown, even when a server sends it back."""

import json
import re
from dataclasses import replace

from loops.core import jsontext
from loops.core.completion import Completion, Draft, Exchange, ProposedCall
from loops.core.shortening import beginning_of
from loops.providers.shapes import stored

HIDDEN = "[key]"
_MAX_MESSAGE = 2000
_MAX_LABEL = 200
_PARTIAL_ECHO = 8  # This many characters of the key in a row count as a quotation of it.
# Local servers take placeholders such as "ollama". Replacing those in a reply would change honest arguments.
_SHORTEST_SECRET = 12
# A key as servers quote it, such as "sk-ab***yz": its start, a mask, and its end.
_MASKED = re.compile(r"(?<![\w-])([\w-]*+)(\*{2,}+|\.{3,}+|…)([\w-]*+)")


def scrub_exchange(exchange: Exchange, key: str) -> Exchange:
    outcome = exchange.outcome
    if isinstance(outcome, Completion):
        outcome = _completion(outcome, key)
    else:
        outcome = replace(outcome, message=_message(outcome.message, key))
    request_id, model = _label(exchange.request_id, key), _label(exchange.resolved_model, key)
    return Exchange(outcome, exchange.status, request_id, model, exchange.usage)


def scrub_draft(draft: Draft, key: str) -> Draft:
    calls = []
    for call in draft.calls:
        call = _call(call, key)
        if call.arguments:
            call = replace(call, arguments=_held_back(call.arguments, key))
        calls.append(call)
    return Draft(_held_back(_hide(draft.text, key), key), tuple(calls), draft.thinking)


def without(data: bytes, key: str) -> bytes:
    """Replace the key with the same number of bytes, so that a Content-Length stays true."""
    if len(key) >= _SHORTEST_SECRET:
        for spelling in _spellings(key):
            data = data.replace(spelling, HIDDEN.encode().ljust(len(spelling), b"*"))
    return data


class StreamScrubber:
    """Scrubs a body that is passed on in pieces. An ending that may be the key's start waits for the next piece."""

    def __init__(self, key: str) -> None:
        self._key = key
        self._held = b""
        self._spellings = _spellings(key) if len(key) >= _SHORTEST_SECRET else set()

    def feed(self, piece: bytes, *, is_last: bool = False) -> bytes:
        data = without(self._held + piece, self._key)
        if is_last:
            return data
        starts = (each[:length] for each in self._spellings for length in range(1, len(each)))
        self._held = max(filter(data.endswith, starts), key=len, default=b"")
        return data.removesuffix(self._held)


def _spellings(key: str) -> set[bytes]:
    escaped = json.dumps(key)[1:-1]
    return {each.encode() for each in (key, escaped, escaped.replace("/", "\\/"))}


def _hide(text: str, key: str) -> str:
    if len(key) < _SHORTEST_SECRET:
        return text
    return text.replace(key, HIDDEN).replace(json.dumps(key)[1:-1], HIDDEN)


def _hide_if_present(text: str | None, key: str) -> str | None:
    return None if text is None else _hide(text, key)


def _held_back(text: str, key: str) -> str:
    """Cut off an ending that the next fragment may complete to the key."""
    for length in range(len(key) - 1, _PARTIAL_ECHO - 1, -1):
        if text.endswith(key[:length]):
            return text[:-length]
    return text


def _label(text: str, key: str) -> str:
    return jsontext.escape_unstorable(_hide(text, key))[:_MAX_LABEL]


def _call(call: ProposedCall, key: str) -> ProposedCall:
    return ProposedCall(
        call_id=_hide_if_present(call.call_id, key),
        name=_hide_if_present(call.name, key),
        arguments=_hide_if_present(call.arguments, key),
        kind=_hide_if_present(call.kind, key),
        sent_as_object=call.sent_as_object,
    )


def _completion(completion: Completion, key: str) -> Completion:
    return Completion(
        finish_reason=_label(completion.finish_reason, key),
        text=_hide_if_present(completion.text, key),
        calls=tuple(_call(call, key) for call in completion.calls),
        reasoning=_hide_if_present(completion.reasoning, key),
        provider_calls=tuple(stored(_hide(jsontext.dumps(item), key)) or {} for item in completion.provider_calls),
        message=_hide(completion.message, key),
        refusal=_message(completion.refusal, key),
    )


def _message(text: str, key: str) -> str:
    return beginning_of(jsontext.escape_unstorable(scrub_error(text[: 2 * _MAX_MESSAGE + len(key)], key)), _MAX_MESSAGE)


def scrub_error(text: str, key: str) -> str:
    """Hide the key in an error message, which may also quote a part of it, or its two ends around a mask."""

    def unmasked(found: re.Match[str]) -> str:
        start, _, end = found.groups()
        return HIDDEN if (start or end) and key.startswith(start) and key.endswith(end) else found[0]

    if 0 < len(key) < _PARTIAL_ECHO:
        text = re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", HIDDEN, text)
    elif key:
        text = _hide_parts(_MASKED.sub(unmasked, text), key)
    return text


def _hide_parts(text: str, key: str) -> str:
    """Replace each stretch of the text that is made of parts of the key with one `HIDDEN`."""
    width = _PARTIAL_ECHO
    parts = "|".join(re.escape(key[at : at + width]) for at in range(len(key) - width + 1))
    echoed: set[int] = set()
    for found in re.finditer(f"(?={parts})", text):  # The lookahead also finds parts that overlap.
        echoed.update(range(found.start(), found.start() + width))
    shown = []
    for at, character in enumerate(text):
        if at not in echoed:
            shown.append(character)
        elif at - 1 not in echoed:
            shown.append(HIDDEN)
    return "".join(shown)
