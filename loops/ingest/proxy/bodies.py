"""The bodies that pass through the proxy, read by lint's readers. Nothing here uses the database."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from functools import cached_property
from itertools import accumulate, takewhile
from typing import Any

from loops import transcripts
from loops.core.shortening import beginning_of
from loops.ingest import fingerprints, sizes
from loops.ingest.credentials import text_without_credentials
from loops.transcripts import Message, Transcript, Turn, source, streams
from loops.transcripts.assembly import Entries
from loops.transcripts.pairing import number_rounds, pair
from loops.transcripts.readers.facts import note_reply
from loops.transcripts.readers.parts import listed, mapping, string
from loops.transcripts.records import refusal_of, reply_of

RESPONSES = "responses"
# For each path that is recorded: its format as lint names it, and its API as `loops.providers` names it.
_FORMATS = {"chat/completions": "chat", RESPONSES: "responses", "messages": "anthropic"}
_APIS = {"chat/completions": "chat", RESPONSES: "responses", "messages": "messages"}
RECORDED_PATHS = frozenset(_FORMATS)
_LONGEST_UNREAD = 65_536
_LONGEST_ERROR = 2000


class Request:
    """A request's body as turns, with the fingerprints by which it is matched to a recording.

    `scope` stands for the account and the agent. It is in every digest, so nobody else's conversation can match.
    """

    def __init__(self, scope: str, path: str, body: bytes) -> None:
        self.scope, self.path, self.body = scope, path, body
        fields, self.transcript = _read(path, body)
        # Each reply is a round of its own, even where the provider joins them. Only Responses spreads one over items.
        number_rounds(self.transcript.messages, merge_adjacent=path == RESPONSES)
        self.turns = self.transcript.turns()
        # A Responses server can hold the history itself. The request then names it by one of these.
        self.previous_id = self.conversation_id = ""
        if path == RESPONSES:
            conversation = fields.get("conversation")
            self.previous_id = string(fields.get("previous_response_id"))
            self.conversation_id = string(mapping(conversation).get("id") or conversation)
        self.said = [fingerprints.of_turn(turn) for turn in self.turns]  # The fingerprints of each turn.
        # The digest of the first n turns is `prefixes[n]`.
        self.prefixes = [fingerprints.digest_of(scope, self.previous_id, self.conversation_id)]
        for said in self.said:
            self.prefixes.append(fingerprints.extended(self.prefixes[-1], said))

    @cached_property
    def opening(self) -> list[Turn]:
        """The turns before the first reply."""
        return list(takewhile(lambda turn: turn.round is None, self.turns))

    @cached_property
    def timeless_prefixes(self) -> list[str]:
        """As `prefixes`, with the times in the opening left out. Empty if it holds none."""
        opening = [fingerprints.without_times(turn) for turn in self.opening]
        if opening == self.said[: len(opening)]:
            return []
        return list(accumulate([*opening, *self.said[len(opening) :]], fingerprints.extended, initial=self.prefixes[0]))

    def landmark_of(self, provider_id: str) -> str:
        """The digest of the `Landmark` that marks where the provider gave out this id."""
        return fingerprints.digest_of(self.scope, "id", provider_id)


@dataclass
class Ending:
    """How a request ended, as the proxy saw it."""

    started_at: datetime
    at: datetime
    status: int | None = None
    body: bytes = b""
    request_id: str = ""
    fault: str = ""  # Why no whole body came.


@dataclass
class Reply:
    """What a response's body held, as far as it could be read."""

    messages: list[Message] = field(default_factory=list)
    finish_reason: str = ""
    error: str = ""  # Empty for a whole reply. Beside an error, the messages are what had arrived.
    ids: list[str] = field(default_factory=list)  # Under which a Responses server keeps it and its items.
    made: list[str] = field(default_factory=list)  # The files and containers that it made at the provider.

    @property
    def turn(self) -> Turn:
        return Turn(self.messages)


def read_reply(request: Request, ending: Ending) -> Reply:
    """Read how the provider answered. The reply's messages are numbered to follow the request's."""
    text = ending.body.decode(errors="replace")
    given, is_cut = streams.read_body(text, _APIS[request.path])
    body = mapping(given)
    is_accepted = ending.status is not None and 200 <= ending.status < 300
    choices = listed(body.get("choices"))
    choice = mapping(choices[0]) if choices else {}
    reply = Reply(_messages(request, body, ending) if is_accepted else [])
    reply.finish_reason = string(choice.get("finish_reason") or body.get("stop_reason") or body.get("status"))[:80]
    reply.ids = ids_in(body) if is_accepted and request.path == RESPONSES else []
    if is_accepted and (b"container" in ending.body or b"file_id" in ending.body):
        # One that the request named was made elsewhere, and stays shared.
        reply.made = [made for made in _files_and_containers(body) if made.encode(errors="replace") not in request.body]
    if error := refusal_of(body) or refusal_of(choice):
        reply.error = error
    elif not is_accepted:
        reply.error = ending.fault or string(body.get("message")) or text.strip() or f"HTTP {ending.status}"
    elif is_cut or (ending.fault and not reply.messages):
        reply.error = f"The reply was cut. {ending.fault or 'The provider’s stream ended early.'}"
    elif not reply.messages:
        reply.error = f"The reply holds no message that could be read: {text.strip() or 'it is blank.'}"
    reply.error = beginning_of(text_without_credentials(reply.error), _LONGEST_ERROR)
    if reply.error and not (reply.turn.text or reply.turn.calls or reply.turn.reasoning):
        reply.messages = []
    return reply


def ids_in(response: dict[str, Any]) -> list[str]:
    """The ids of a Responses reply and of its items."""
    items = (response, *map(mapping, listed(response.get("output"))))
    return [string(item.get("id")) for item in items if string(item.get("id"))]


def _files_and_containers(response: dict[str, Any]) -> Iterator[str]:
    """The ids of the containers in which a reply ran code, and of the files that the code wrote."""
    parts: list[Any] = [{"container_id": mapping(response.get("container")).get("id")}]
    parts += [*listed(response.get("output")), *listed(response.get("content"))]
    while parts:
        part = parts.pop()
        if isinstance(part, list):
            parts += part
        elif isinstance(part, dict) and not _makes_nothing(string(part.get("type"))):
            yield from filter(None, [string(part.get("container_id")), string(part.get("file_id"))])
            parts += part.values()


def _makes_nothing(kind: str) -> bool:
    """A search or a citation names files that were there before, and a call's arguments hold the caller's own ids."""
    return kind in ("file_search_call", "file_citation") or kind.endswith(("tool_use", "_location"))


def _read(path: str, body: bytes) -> tuple[dict[str, Any], Transcript]:
    """A request's fields and its transcript. A body that cannot be read, or is too large, is kept as one message."""
    text = body.decode("utf-8-sig", errors="replace")
    try:
        fields = mapping(source.decode(text))
    except transcripts.UnreadableError:
        fields = {}
    if path == RESPONSES and fields and not isinstance(fields.get("input"), list):
        prompt = fields.get("input")
        fields["input"] = [{"role": "user", "content": prompt}] if prompt else []
    transcript = None
    # Reading the messages is most of the work, so they are counted before it as well as after.
    if fields and len(listed(fields.get("messages") or fields.get("input"))) <= sizes.MOST_PARTS:
        transcript = transcripts.read_exchange(fields, path=f"/v1/{path}")
    if transcript and sizes.count_parts(transcript.messages) <= sizes.MOST_PARTS:
        return fields, transcript
    unread = Message("other", extras=(beginning_of(text, _LONGEST_UNREAD),), unread=("the request's body",))
    return fields, Transcript(_FORMATS[path], [unread])


def _messages(request: Request, body: dict[str, Any], ending: Ending) -> list[Message]:
    """The model's messages in a reply, as the request's next round."""
    entries = Entries(keep_raw=True)
    entries.count = request.transcript.messages[-1].index + 1 if request.turns else 0
    for entry in reply_of(body):
        if request.path != RESPONSES and mapping(entry):
            entry = {"role": "assistant", **entry}  # Some servers leave the role out.
        entries.add(entry, True)
    number = max((turn.round or 0 for turn in request.turns), default=0) + 1
    for message in entries.messages:
        message.round, message.started_at, message.at = number, ending.started_at, ending.at
    if entries.messages:
        note_reply(entries.messages[-1], body)
        entries.messages[-1].model = entries.messages[-1].model or request.transcript.request.model
    pair(entries.messages)
    return entries.messages
