"""Fingerprints: digests of what a conversation says, whatever a client did to its spelling.

Clients send a reply back without its reasoning, with text as parts, with arguments written out afresh, or with calls
and no text. None of that makes it another conversation. A call's id does count: it may be all that tells two apart.

Recordings store these digests, so a change in how they are made would stop them from being continued.
"""

import hashlib
import re
from collections.abc import Iterable, Iterator
from dataclasses import replace
from typing import Any

from loops.core import jsontext
from loops.core.sameness import rounded_text
from loops.transcripts import Message, Turn

_TIME = re.compile(r"\d{4}-\d\d-\d\d|\d\d?:\d\d(:\d\d(\.\d+)?)?( ?[AP]M)?")
_NUMBER_OR_DAY = re.compile(r"\d+( ?[AP]M)?|(Mon|Tues|Wednes|Thurs|Fri|Satur|Sun)day")


def digest_of(*parts: object) -> str:
    text = "\0".join(map(str, parts))
    return hashlib.blake2b(text.encode(errors="surrogatepass"), digest_size=16).hexdigest()


def of_turn(turn: Turn, *, with_ids: bool = True) -> list[str]:
    """One fingerprint for each thing that the turn says. A turn of reasoning alone has none."""
    if turn.round is None:
        return list(_of_entry(turn.messages[0]))
    if turn.calls:
        parts: list[object] = []
        for call in turn.calls:
            parts += [call.call_id if with_ids else False, call.tool, rounded_text(call.arguments)]
        return [digest_of(*parts)]
    words = _words(turn.text)
    return [digest_of("assistant", words)] if words else []


def without_times(turn: Turn) -> list[str]:
    """As `of_turn`, for a turn of instructions or a prompt that may be sent with the present time in it.

    Instructions lose every number. A customer's words lose only clock times and dates: a number may be an order's.
    """
    message = turn.messages[0]
    text = (_NUMBER_OR_DAY if message.role == "system" else _TIME).sub("", message.text)
    return of_turn(turn) if text == message.text else list(_of_entry(replace(message, text=text)))


def of_reply(turn: Turn) -> list[str]:
    """As `of_turn`, for a reply that has just come. Ids that are missing or repeated do not count.

    A client makes up its own ids for such calls before it sends the reply back.
    """
    ids = {call.call_id for call in turn.calls}
    return of_turn(turn, with_ids=None not in ids and len(ids) == len(turn.calls))


def extended(conversation: str, said: Iterable[str]) -> str:
    """The digest of a conversation, after it has gone on with these fingerprints."""
    for each in said:
        conversation = hashlib.blake2b((conversation + each).encode(), digest_size=16).hexdigest()
    return conversation


def _of_entry(message: Message) -> Iterator[str]:
    for result in message.results:
        yield digest_of("result", result.call_id, result.text.strip())
    if message.text or not message.results:
        yield digest_of(message.role, _words(message.text), *map(_attachment, message.extras))


def _words(text: str) -> str:
    return "".join(text.split())


def _attachment(part: Any) -> str:
    """An attachment as JSON, less its cache breakpoint, which a client moves on with every request."""
    if isinstance(part, dict):
        part = {key: value for key, value in part.items() if key != "cache_control" and value is not None}
    return jsontext.dumps(part, sort_keys=True)
