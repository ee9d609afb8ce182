"""The adapter for a framework that hands a paused run to its caller, and leaves it to them to save it.

The framework's run stops at every gated call. The reply is saved, the gate is asked, and the run goes on with the
results. So a crash, a pause of three days and a read that answers at once all take the same path.
"""

import json
import os
from abc import abstractmethod
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from countersign_client import jsontext
from countersign_client.adapters.adapter import Adapter, Lock, Outcome
from countersign_client.adapters.gated_calls import Gate, GatedCall, Result, resolved
from countersign_client.adapters.stores import Folder, Store
from countersign_client.clients import AsyncClient


@dataclass
class Saved:
    """A conversation between two steps. All of it is JSON."""

    history: list[Any] = field(default_factory=list)  # In the framework's own format.
    calls: list[GatedCall] = field(default_factory=list)  # Those of the last reply, until the model has their results.
    paused_run: Any = None  # Whatever else the framework needs to go on.
    unread: list[str] = field(default_factory=list)  # What the customer has written and the model has yet to see.
    message_ids: list[str] = field(default_factory=list)
    unsent: list[Any] = field(default_factory=list)  # The answers that have yet to be delivered.


class Step(NamedTuple):
    """Where the framework's run stopped: at gated calls, or else at an answer."""

    history: list[Any]
    calls: list[GatedCall]
    paused_run: Any = None
    answer: Any = None


class StoredAdapter(Adapter):
    """`store` is a folder's path, or an object with `get(session)` and `set(session, text)`.

    The other keywords are those of `Gate` and `Adapter`.
    """

    def __init__(
        self,
        client: AsyncClient,
        agent: Any,
        *,
        store: Store | str | os.PathLike[str],
        options: Callable[[str], Any] | None = None,
        lock: Lock | None = None,
        **gate_options: Any,
    ) -> None:
        self._store = Folder(store) if isinstance(store, str | os.PathLike) else store
        self._agent = agent
        # An answer may be an object, and the store keeps only its data. So one whose delivery failed is also kept here.
        self._unsent_objects: dict[str, list[Any]] = {}
        if lock is None and isinstance(self._store, Folder):
            lock = self._store.lock
        super().__init__(Gate(client, **gate_options), options, lock)

    async def _run(
        self, session: str, message: str | None, message_id: str | None, options: dict[str, Any], keeps_answer: bool
    ) -> Outcome:
        saved = await self._load(session)
        if message is not None and message_id not in saved.message_ids:
            saved.unread.append(message)
            if message_id is not None:
                saved.message_ids.append(message_id)
            await self._save(session, saved)
        answer = None
        while saved.calls or saved.unread:
            results = await self._results(session, saved) if saved.calls else []
            if results is None:
                return Outcome(waiting=saved.calls)
            step = await self._step(session, saved, results, options)
            saved = Saved(step.history, step.calls, step.paused_run, message_ids=saved.message_ids, unsent=saved.unsent)
            answer = step.answer
            if keeps_answer and answer is not None:
                saved.unsent.append(jsontext.plain_messages(answer))
            await self._save(session, saved)
        if answer is not None:
            await self._try_to_report(session, saved.history)
        return Outcome(answer)

    async def _results(self, session: str, saved: Saved) -> list[Result] | None:
        unread = [self._as_message(text) for text in saved.unread]
        known = [call["request_id"] for call in saved.calls]
        try:
            return await self._gate.results(session, saved.calls, saved.history, unread)
        finally:
            if known != [call["request_id"] for call in saved.calls]:
                await self._save(session, saved)

    async def _conversation_with(self, session: str, message: str, message_id: str | None) -> list[Any] | None:
        saved = await self._load(session)
        if message_id in saved.message_ids or not (saved.history or saved.unread):
            return None
        return [*saved.history, *(self._as_message(text) for text in [*saved.unread, message])]

    async def _unsent(self, session: str) -> list[Any]:
        as_data = (await self._load(session)).unsent
        as_objects = self._unsent_objects.get(session, [])
        return as_objects if jsontext.plain_messages(as_objects) == as_data else as_data

    async def _keep_unsent(self, session: str, answers: list[Any]) -> None:
        if answers:
            self._unsent_objects[session] = answers
        else:
            self._unsent_objects.pop(session, None)
        saved = await self._load(session)
        saved.unsent = jsontext.plain_messages(answers)
        await self._save(session, saved)

    async def _load(self, session: str) -> Saved:
        text = await resolved(self._store.get(session))
        return Saved(**json.loads(text)) if text else Saved()

    async def _save(self, session: str, saved: Saved) -> None:
        await resolved(self._store.set(session, json.dumps(vars(saved))))

    @abstractmethod
    def _as_message(self, text: str) -> Any:
        """Put a customer's words in the format of the history."""

    @abstractmethod
    async def _step(self, session: str, saved: Saved, results: list[Result], options: dict[str, Any]) -> Step:
        """Give the model the results of the saved calls and then the unread messages, and run until it stops."""
