"""A conversation in the form that one model's server takes.

A round's reasoning goes back only within the *scope* in which it was written. For every provider, the scope holds the
model and its server: another could not read sealed reasoning, and has no business with the rest. Claude also signs its
thinking over the instructions, the tools and all earlier messages, and refuses it once any of them has changed, so
there the scope holds those too. Each round is stored with a digest of its scope, and the same comparison serves a
deploy, a rollback, a fork and an eval.
"""

import hashlib
import re
import secrets
import string
from collections.abc import Container, Sequence
from dataclasses import replace

from loops.core.completion import AssistantTurn, Picture, StaffTurn, ToolSpec, Turn, UserTurn
from loops.providers.model import Model
from loops.providers.pictures import MOST_BASE64_IN_A_REQUEST, MOST_IN_A_REQUEST
from loops.providers.shapes import Json, encode

_ALPHANUMERIC = string.ascii_letters + string.digits
_NO_ANSWER = AssistantTurn("(No answer was given.)")
# A request that ends on an assistant turn is refused by some servers, and others would write that turn's next words.
_GO_ON = "(That was a member of staff. The user has not written since. Go on with the task.)"
_UNSEEN = "[A picture was attached, which you cannot see.]"


def wire_id(model: Model, call_id: str | None, taken: Container[str]) -> str:
    """Return the provider's id for a call if its server will take it back, or else an alias that all servers take."""
    while not call_id or call_id in taken or not re.fullmatch(model.rules.call_id, call_id):
        call_id = "".join(secrets.choice(_ALPHANUMERIC) for _ in range(9))
    return call_id


def wire_name(tool: str) -> str:
    """Return a tool's name in a form that every provider takes in the history.

    A model can make up a name that its own provider then refuses. A declared tool's name is never changed.
    """
    return re.sub(r"[^A-Za-z0-9_-]", "_", tool[:64]) or "nameless"


class Conversation:
    """The body of the next request, which grows as turns are added.

    Each turn is encoded only once. So a request costs its new bytes and one copy, and its prefix never changes, which
    lets the provider cache it.
    """

    def __init__(self, model: Model, system: str, tools: Sequence[ToolSpec], user_key: str) -> None:
        self._model = model
        self._format = model.wire_format
        self._history = bytearray()
        self._pictures = self._picture_bytes = 0
        self.unseen_pictures = 0  # How many pictures the model is only told of.
        self._ids: set[str] = set()
        self._last_turn: Turn | None = None
        self._last_role: str | None = None
        settings = self._format.opening(model, system, tools, user_key) | dict(model.extra_body or {})
        self._scope = hashlib.sha256(encode([model.profile, model.base_url, model.name]))
        self._signs_history = model.signs_history
        if self._signs_history:
            self._scope.update(encode([system, settings.get("tools")]))
        self._append(settings.pop(self._format.history_field, []))
        self._opening = {first: self._open(settings, first) for first in (True, False)}

    @property
    def size(self) -> int:
        """Bytes of the messages as they are sent, without pictures, tools and settings."""
        return len(self._history) - self._picture_bytes

    @property
    def reasoning_scope(self) -> str:
        """A digest of the scope of the reasoning in a reply to the request as it now stands."""
        return self._scope.hexdigest()

    def add(self, turn: Turn) -> None:
        """Raises ValueError, and adds nothing, if a call's id is empty or already in the conversation."""
        if isinstance(turn, UserTurn):
            self._add_user(turn)
        elif isinstance(turn, StaffTurn):
            said = AssistantTurn(f"[{turn.name}, a member of staff, told the user:]\n{turn.text}")
            self._append(self._format.assistant_entries(self._model, said))
        else:
            self._reserve_ids(turn)
            turn = replace(turn, calls=tuple(replace(call, name=wire_name(call.name)) for call in turn.calls))
            if turn.reasoning_scope != self.reasoning_scope:
                turn = replace(turn, reasoning=None, message="{}")
            self._append([*self._after_staff(), *self._format.assistant_entries(self._model, turn)])
        self._last_turn = turn

    def body(self, *, first: bool) -> bytes:
        """Return the request's body. `first` says that it is the first request since the user's message.

        Only that request can force a tool call. If every request did, the loop would never end.
        """
        ending = b"".join(b"," + encode(entry) for entry in self._after_staff())
        return b"".join((self._opening[first], self._history, ending, b"]}"))

    def _add_user(self, turn: UserTurn) -> None:
        after_result = isinstance(self._last_turn, AssistantTurn) and self._last_turn.calls
        if after_result and not self._model.rules.user_may_follow_result:
            self._append(self._format.assistant_entries(self._model, _NO_ANSWER))
        shown = []
        for picture in turn.pictures:
            if self._has_room_for(picture):
                shown.append(picture)
                self._pictures += 1
                self._picture_bytes += len(picture.data)
        unseen = len(turn.pictures) - len(shown)
        self.unseen_pictures += unseen
        lines = [turn.text] + [_UNSEEN] * unseen
        self._append([self._format.user_entry("\n".join(lines), shown)])

    def _has_room_for(self, picture: Picture) -> bool:
        return (
            self._model.vision
            and self._pictures < MOST_IN_A_REQUEST
            and self._picture_bytes + len(picture.data) <= MOST_BASE64_IN_A_REQUEST
        )

    def _after_staff(self) -> list[Json]:
        return [self._format.user_entry(_GO_ON)] if isinstance(self._last_turn, StaffTurn) else []

    def _open(self, settings: Json, first: bool) -> bytes:
        """Encode the request up to the start of its history, which is left as an open list."""
        choice = self._model.tool_choice
        if choice and "tools" in settings and (first or choice == "none"):
            settings = settings | {"tool_choice": self._format.tool_choice(choice)}
        return encode(settings | {self._format.history_field: []}).removesuffix(b"]}")

    def _reserve_ids(self, turn: AssistantTurn) -> None:
        ids = {call.wire_id for call in turn.calls}
        if not all(ids) or len(ids) < len(turn.calls) or not self._ids.isdisjoint(ids):
            raise ValueError(f"Call ids must be non-empty and unique: {[call.wire_id for call in turn.calls]}.")
        self._ids |= ids

    def _append(self, entries: list[Json]) -> None:
        for entry in entries:
            if self._format.roles_alternate and entry["role"] == self._last_role:
                # Reopen the last entry's list of content, and continue it with this entry's.
                del self._history[-len(b"]}") :]
                added = b"," + encode(entry["content"])[1:] + b"}"
            else:
                separator = b"," if self._history else b""
                added = separator + encode(entry)
            self._history += added
            if self._signs_history:
                self._scope.update(added)
            self._last_role = entry.get("role")
