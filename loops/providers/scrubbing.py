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
_PARTIAL_ECHO = 8
# Local servers take placeholders such as "ollama". Replacing those in a reply would change honest arguments.
_SHORTEST_SECRET = 12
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
    calls = (_call(call, key) for call in draft.calls)
    forming = (replace(call, arguments=call.arguments and _held_back(call.arguments, key)) for call in calls)
    return Draft(_held_back(_hide(draft.text, key), key), tuple(forming), draft.thinking)


def without(data: bytes, key: str) -> bytes:
    """The key gives way to as many bytes, so a Content-Length stays true."""
    if len(key) >= _SHORTEST_SECRET:
        for spelling in _spellings(key):
            data = data.replace(spelling, HIDDEN.encode().ljust(len(spelling), b"*"))
    return data


class StreamScrubber:
    """For a body that is passed on piece by piece. Only an ending that may be the key's start waits for the next."""

    def __init__(self, key: str) -> None:
        self._key, self._held = key, b""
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


def _held_back(text: str, key: str) -> str:
    """Without an ending that the next fragment may complete to the key."""
    starts = (key[:length] for length in range(len(key) - 1, _PARTIAL_ECHO - 1, -1))
    return text.removesuffix(next(filter(text.endswith, starts), ""))


def _label(text: str, key: str) -> str:
    return jsontext.escape_unstorable(_hide(text, key))[:_MAX_LABEL]


def _call(call: ProposedCall, key: str) -> ProposedCall:
    call_id, name, text, kind = (
        part and _hide(part, key) for part in (call.call_id, call.name, call.arguments, call.kind)
    )
    return ProposedCall(call_id, name, text, kind, call.sent_as_object)


def _completion(completion: Completion, key: str) -> Completion:
    return Completion(
        _label(completion.finish_reason, key),
        completion.text and _hide(completion.text, key),
        tuple(_call(call, key) for call in completion.calls),
        completion.reasoning and _hide(completion.reasoning, key),
        tuple(stored(_hide(jsontext.dumps(item), key)) or {} for item in completion.provider_calls),
        _hide(completion.message, key),
        _message(completion.refusal, key),
    )


def _message(text: str, key: str) -> str:
    return beginning_of(jsontext.escape_unstorable(scrub_error(text[: 2 * _MAX_MESSAGE + len(key)], key)), _MAX_MESSAGE)


def scrub_error(text: str, key: str) -> str:
    """Error messages quote keys in part, too: their start, or their end behind a mask."""

    def unmasked(found: re.Match[str]) -> str:
        start, _, end = found.groups()
        return HIDDEN if (start or end) and key.startswith(start) and key.endswith(end) else found[0]

    if 0 < len(key) < _PARTIAL_ECHO:
        text = re.sub(rf"(?<!\w){re.escape(key)}(?!\w)", HIDDEN, text)
    elif key:
        width = _PARTIAL_ECHO
        runs = "|".join(re.escape(key[at : at + width]) for at in range(len(key) - width + 1))
        text = _MASKED.sub(unmasked, text)
        echoed = {at for run in re.finditer(f"(?={runs})", text) for at in range(run.start(), run.start() + width)}
        text = "".join(c if at not in echoed else "" if at - 1 in echoed else HIDDEN for at, c in enumerate(text))
    return text
