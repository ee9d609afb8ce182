"""A conversation in the form that one model's server takes."""

import re
import secrets
import string
from collections.abc import Container, Sequence

from loops.core.completion import AssistantTurn, ToolSpec, Turn, UserTurn
from loops.providers import chat, responses
from loops.providers.model import Model
from loops.providers.shapes import Json, encode

_ALPHANUMERIC = string.ascii_letters + string.digits
_NO_ANSWER = {"role": "assistant", "content": "(No answer was given.)"}


def wire_id(model: Model, call_id: str | None, taken: Container[str]) -> str:
    """The provider's id if its server will take it back, or else an alias of the one shape that all servers take."""
    while not call_id or call_id in taken or not re.fullmatch(model.rules.call_id, call_id):
        call_id = "".join(secrets.choice(_ALPHANUMERIC) for _ in range(9))
    return call_id


class Conversation:
    """Each turn is encoded once, so a request costs its new bytes and one copy, and its prefix never changes."""

    def __init__(self, model: Model, system: str, tools: Sequence[ToolSpec], user_key: str) -> None:
        self._model = model
        self._format = responses if model.api == "responses" else chat
        self._history = bytearray()
        self._ids: set[str] = set()
        self._ends_on_result = False
        settings = self._format.settings(model, tools, user_key) | dict(model.extra_body or {})
        self._opening = {first: self._open(settings, first) for first in (True, False)}
        if system:
            self._append([{"role": "system", "content": system}])

    @property
    def size(self) -> int:
        """Bytes of the messages as they are sent, without tools and settings."""
        return len(self._history)

    def add(self, turn: Turn) -> None:
        """Raises ValueError, and adds nothing, if a call's id is empty or already in the conversation."""
        if isinstance(turn, UserTurn):
            bridge = [_NO_ANSWER] if self._ends_on_result and not self._model.rules.user_may_follow_result else []
            self._append([*bridge, {"role": "user", "content": turn.text}])
        else:
            self._claim_ids(turn)
            self._append(self._format.assistant_entries(self._model, turn))
        self._ends_on_result = isinstance(turn, AssistantTurn) and bool(turn.calls)

    def body(self, *, first: bool) -> bytes:
        """`first` marks the first request for a user message. Only that one is forced, or the loop would never end."""
        return b"".join((self._opening[first], self._history, b"]}"))

    def _open(self, settings: Json, first: bool) -> bytes:
        choice = self._model.tool_choice
        if choice and "tools" in settings and (first or choice == "none"):
            plain = choice in ("none", "required")
            settings = settings | {"tool_choice": choice if plain else self._format.named_choice(choice)}
        return encode(settings | {self._format.HISTORY_FIELD: []}).removesuffix(b"]}")

    def _claim_ids(self, turn: AssistantTurn) -> None:
        ids = {call.wire_id for call in turn.calls}
        if not all(ids) or len(ids) < len(turn.calls) or not self._ids.isdisjoint(ids):
            raise ValueError(f"Call ids must be non-empty and unique: {[call.wire_id for call in turn.calls]}.")
        self._ids |= ids

    def _append(self, entries: list[Json]) -> None:
        self._history += (b"," if self._history else b"") + encode(entries)[1:-1]
