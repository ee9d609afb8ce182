"""Digests of what a conversation says, whatever a client did to its spelling.

Clients send a reply back without its reasoning, with text as parts, with arguments written out afresh, or with calls
and no text. None of that makes it another conversation. A call's id does count: it may be all that tells two apart.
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
    """One digest for each thing that it says. A turn of reasoning alone says nothing."""
    if turn.round is None:
        return list(_of_entry(turn.messages[0]))
    if calls := turn.calls:
        return [
            digest_of(*(part for c in calls for part in (with_ids and c.call_id, c.tool, rounded_text(c.arguments))))
        ]
    return [digest_of("assistant", words)] if (words := _words(turn.text)) else []


def without_times(turn: Turn) -> list[str]:
    """As `of_turn`, for a turn of instructions or a prompt that may be sent with the present time in it.

    Instructions lose every number. A customer's words lose only clock times and dates: a number may be an order's.
    """
    message = turn.messages[0]
    text = (_NUMBER_OR_DAY if message.role == "system" else _TIME).sub("", message.text)
    return of_turn(turn) if text == message.text else list(_of_entry(replace(message, text=text)))


def of_reply(turn: Turn) -> list[str]:
    """Where a server leaves ids out, or repeats one, its clients make up their own."""
    ids = {call.call_id for call in turn.calls}
    return of_turn(turn, with_ids=None not in ids and len(ids) == len(turn.calls))


def extended(conversation: str, said: Iterable[str]) -> str:
    """The digest of a conversation that has gone on."""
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
    """A cache's breakpoint moves on with every request."""
    if isinstance(part, dict):
        part = {key: value for key, value in part.items() if key != "cache_control" and value is not None}
    return jsontext.dumps(part, sort_keys=True)
