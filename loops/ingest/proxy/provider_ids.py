"""Whose the responses, files and containers are that a provider keeps.

Every account's requests go out under one key, so the provider would show any of them to anyone who knows an id. An id
that we have never seen is refused too: it may be of something that the same key did elsewhere.

Files and containers are often made elsewhere on purpose, such as a price list that every agent reads. So one of those
is an account's own only if a reply to that account made it, and any other stays shared.
"""

import json
import re
from collections import OrderedDict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import Any
from urllib.parse import parse_qsl, unquote_to_bytes

from loops.ingest.bulk import Row, insert
from loops.ingest.fingerprints import digest_of
from loops.ingest.models import ProviderId
from loops.ingest.proxy.bodies import ids_in
from loops.models import Account
from loops.models.db import writing
from loops.transcripts import streams
from loops.transcripts.readers.parts import listed, mapping, string

_MAY_NAME = re.compile(rb'(?i)previous_response_id|conversation|item_reference|"id"|\\u00')
_FILE_KEYS = frozenset({"file_id", "file_ids", "container", "container_id"})
_ESCAPED_LETTER = re.compile(rb"\\u00[4-7]")
# This goes into a conversation's digest. Otherwise, to use a conversation would be to own a response with the same id.
_CONVERSATION = "conversation"
_REMEMBERED = 50_000
_AT_ONCE = 5000
# The latest ids, each with its account, so that a conversation goes on while the database cannot be written.
_recent: OrderedDict[tuple[str, int], None] = OrderedDict()


class _Pairs(list[tuple[str, Any]]):
    """A JSON object with all its keys, since servers differ on which of two equal keys counts, and on their case."""

    def all(self, key: str) -> list[Any]:
        return [value for name, value in self if name.casefold() == key and value is not None]


@dataclass
class Named:
    """The digests of the ids in a request."""

    required: set[str] = field(default_factory=set)  # Only the provider has the content.
    repeated: set[str] = field(default_factory=set)  # Items that are sent in full, files and containers.
    conversations: set[str] = field(default_factory=set)  # One that was made elsewhere belongs to who first uses it.

    def __bool__(self) -> bool:
        return bool(self.required or self.repeated or self.conversations)

    def add(self, *, response: str, conversation: str) -> None:
        """Add the ids that stand in a request's path. Either may be empty."""
        self.required |= _digests([response])
        self.conversations |= _digests([conversation], _CONVERSATION)


def may_name_a_file(body: bytes, query: str = "") -> bool:
    """Whether it may name a file or a container. Most requests do not, and then need not be decoded to look."""
    text = (body + unquote_to_bytes(query)).replace(b"\0", b"").lower()
    return b"file_id" in text or b"container" in text or _ESCAPED_LETTER.search(text) is not None


def named_in(body: bytes, query: str, *, is_responses: bool = True) -> Named | None:
    """The ids that a request names. None if its body cannot be read, and yet may name some.

    Only the Responses API keeps responses and conversations. Any API may name files.
    """
    has_files = may_name_a_file(body, query)
    if not (is_responses or has_files):
        return Named()
    try:
        request = json.loads(body, object_pairs_hook=_Pairs, parse_int=str, strict=False)
    except (ValueError, RecursionError):
        if has_files or _MAY_NAME.search(body.replace(b"\0", b"")):
            return None
        request = None
    fields = _Pairs([*(request if isinstance(request, _Pairs) else ()), *parse_qsl(query)])
    named = Named(repeated=_digests(_files_in(fields)) if has_files else set())
    if not is_responses:
        return named
    named.required = _digests(fields.all("previous_response_id"))
    for held in fields.all("conversation"):
        named.conversations |= _digests(held.all("id") if isinstance(held, _Pairs) else [held], _CONVERSATION)
    for given in (*fields.all("input"), *fields.all("items")):  # A conversation is given `items`.
        if not isinstance(given, list):
            continue
        items = [given] if isinstance(given, _Pairs) else given
        for item in items:
            if not isinstance(item, _Pairs):
                continue
            kinds = item.all("type")
            is_reference = "item_reference" in kinds or not (kinds or item.all("role") or item.all("call_id"))
            if is_reference:
                named.required |= _digests(item.all("id"))
            else:
                named.repeated |= _digests(item.all("id"))
    return named


def _files_in(request: _Pairs) -> Iterator[str]:
    """The ids of files and containers, wherever they stand: each API has several places for them, and adds more."""
    waiting: list[tuple[str, Any]] = list(request)
    while waiting:
        key, value = waiting.pop()
        is_wanted = key.casefold() in _FILE_KEYS
        if isinstance(value, _Pairs):
            waiting += value
            waiting += [(key, each) for each in value.all("id") if is_wanted]
        elif isinstance(value, list):
            waiting += [(key, each) for each in value]
        elif is_wanted and isinstance(value, str):
            yield value


def owners(named: Named, account: Account) -> tuple[bool, bool]:
    """Whether any is another account's, and whether any that is required is nobody's so far."""
    asked = [
        each for each in named.required | named.repeated | named.conversations if (each, account.pk) not in _recent
    ]
    own: set[str] = set()
    of_others: set[str] = set()
    for start in range(0, len(asked), _AT_ONCE):
        rows = ProviderId.objects.filter(digest__in=asked[start : start + _AT_ONCE])
        for digest, account_id in rows.values_list("digest", "account_id"):
            if account_id == account.pk:
                own.add(digest)
            else:
                of_others.add(digest)
    return bool(of_others - own), bool(named.required.intersection(asked) - own)


def claim_conversations(named: Named, account: Account) -> None:
    """Make these conversations the account's own.

    Only a conversation's first request writes, so the rest go on while the database cannot be written.
    """
    for digest in named.conversations:
        if not ProviderId.objects.filter(digest=digest, account=account).exists():
            _store([digest], account)


def remember(body: bytes, account: Account) -> None:
    """Note a reply's ids in this process's memory, before the client can use them. `store` makes that last."""
    for digest in _digests(ids_in(_read(body))):
        _recent[digest, account.pk] = None
        if len(_recent) > _REMEMBERED:
            _recent.popitem(last=False)


def store(ids: Iterable[str], account: Account) -> None:
    _store(_digests(ids), account)


def store_response(body: bytes, account: Account) -> None:
    store(ids_in(_read(body)), account)


def store_compaction(body: bytes, account: Account) -> None:
    """Store the ids that a compaction made. Its other items repeat the input, whose ids the client may have chosen."""
    reply = _read(body)
    made = [item for item in map(mapping, listed(reply.get("output"))) if item.get("type") == "compaction"]
    store([string(each.get("id")) for each in (reply, *made)], account)


def store_conversation(body: bytes, account: Account) -> None:
    _store(_digests([string(_read(body).get("id"))], _CONVERSATION), account)


def _read(body: bytes) -> dict[str, Any]:
    reply, _ = streams.read_body(body.decode(errors="replace"), "responses")
    return mapping(reply)


def _store(digests: Iterable[str], account: Account) -> None:
    if rows := [Row(ProviderId, {"digest": digest, "account_id": account.pk}) for digest in sorted(digests)]:
        with writing():
            insert(rows, skip_conflicts=True)


def _digests(ids: Iterable[Any], *kind: str) -> set[str]:
    """The ids are quoted in their digests, so that no id can spell out the kind of another."""
    return {digest_of(*kind, repr(each)) for each in ids if each != ""}
