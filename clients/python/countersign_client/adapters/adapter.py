"""What every adapter offers: `run` for a customer's message, and `follow` to resume when people have decided."""

import asyncio
import logging
from abc import ABC, abstractmethod
from collections import deque
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager, nullcontext
from dataclasses import dataclass, field
from typing import Any, NoReturn
from weakref import WeakValueDictionary

from countersign_client.adapters.gated_calls import Gate, GatedCall, is_outage, resolved

log = logging.getLogger(__name__)
_LONGEST_POLL = 25
_RESUMED_AT_ONCE = 10
# `ready` does not list a decision again, so a resume must outlast an outage of the model or the helpdesk. But a try may
# cost tokens, so the pauses double up to an hour, and the tries end after about a day.
_TRIES = 33
_LONGEST_PAUSE = 3600
_LONGEST_PAUSE_IN_AN_OUTAGE = 60  # One of Countersign's, which is waited out however long it lasts.
_SECONDS_TO_REPORT = 2
Lock = Callable[[str], AbstractAsyncContextManager[Any]]
Deliver = Callable[[str, Any], Any]


@dataclass(frozen=True)
class Outcome:
    """How a run ended. It has neither an answer nor calls that wait if there was nothing to do."""

    answer: Any = None
    waiting: list[GatedCall] = field(default_factory=list)  # The calls at which the conversation has paused.


class Adapter(ABC):
    """`options(session)` gives keywords for the framework's run, and `lock(session)` keeps other processes out."""

    def __init__(self, gate: Gate, options: Callable[[str], Any] | None, lock: Lock | None) -> None:
        self._gate = gate
        self._options = options or (lambda session: {})
        self._lock: Lock = lock or (lambda session: nullcontext())
        self._queues: WeakValueDictionary[str, deque[object]] = WeakValueDictionary()

    async def run(
        self,
        session: str | int,
        message: str | None = None,
        *,
        message_id: str | None = None,
        deliver: Deliver | None = None,
    ) -> Outcome:
        """Give the agent a customer's message, or with none resume it. It runs until it answers or pauses.

        If this raises or the process dies, make the same call again. A `message_id` is taken only once.

        With `deliver`, the answer stays in the saved state until `deliver(session, answer)` has returned. So a crash
        may repeat an answer, but cannot lose it. The conversation is locked meanwhile, so `deliver` must not run it.
        """
        if message is not None and not isinstance(message, str):
            raise TypeError(f"The message must be the customer's text, not a {type(message).__name__}.")
        session = str(session)
        message_id = None if message_id is None else str(message_id)
        # The runs of one conversation take turns in the order of their arrival, whatever their thread or event loop.
        queue, turn = self._queues.setdefault(session, deque()), object()
        queue.append(turn)
        try:
            if message is not None:
                await self._report_at_once(session, message, message_id)
            while queue[0] is not turn:
                await asyncio.sleep(0.02)
            async with self._lock(session):
                options = dict(await resolved(self._options(session)))
                outcome = await self._run(session, message, message_id, options, keeps_answer=deliver is not None)
                if deliver is not None:
                    await self._deliver_unsent(session, outcome, deliver)
                return outcome
        finally:
            queue.remove(turn)

    async def follow(self, deliver: Deliver) -> NoReturn:
        """Resume each conversation whose write is ready, and call `deliver(session, answer)`, until cancelled.

        It begins with the last 7 days, so it catches up after a restart.
        """
        cursor = None
        places = asyncio.Semaphore(_RESUMED_AT_ONCE)
        resuming: set[asyncio.Task[None]] = set()
        try:
            while True:
                try:
                    page = await self._gate.client.ready(cursor, wait=_LONGEST_POLL)
                except Exception as error:
                    if not is_outage(error):
                        raise
                    log.warning("Countersign does not answer, and will be asked again: %r", error)
                    await asyncio.sleep(1)
                    continue
                for session in dict.fromkeys(call["session"] for call in page["items"] if call["session"]):
                    task = asyncio.create_task(self._resume(session, deliver, places))
                    resuming.add(task)
                    task.add_done_callback(resuming.discard)
                cursor = page["next"]
        finally:
            for task in resuming:
                task.cancel()

    async def _resume(self, session: str, deliver: Deliver, places: asyncio.Semaphore) -> None:
        outages = failures = 0
        while True:
            try:
                async with places:
                    await self.run(session, deliver=deliver)
                return
            except Exception as error:
                if is_outage(error):
                    outages += 1
                    pause = min(2**outages, _LONGEST_PAUSE_IN_AN_OUTAGE)
                else:
                    failures += 1
                    pause = min(2**failures, _LONGEST_PAUSE)
                if failures >= _TRIES:
                    log.exception("The conversation %r could not be resumed, and is left as it is", session)
                    return
                log.warning("The conversation %r could not be resumed, and will be tried again: %r", session, error)
            await asyncio.sleep(pause)

    async def _deliver_unsent(self, session: str, outcome: Outcome, deliver: Deliver) -> None:
        """Deliver this run's answer, after any that earlier runs have left. One that fails holds up no other."""
        unsent = await self._unsent(session)
        if outcome.answer is not None:
            unsent = [*unsent[:-1], outcome.answer]  # The last one that was saved is only a copy of it.
        failed, errors = [], []
        for place, answer in enumerate(unsent):
            try:
                await resolved(deliver(session, answer))
            except Exception as error:
                failed.append(answer)
                errors.append(error)
            await self._keep_unsent(session, [*failed, *unsent[place + 1 :]])
        if errors:
            raise errors[0]

    async def _report_at_once(self, session: str, message: str, message_id: str | None) -> None:
        """Tell the gate now, because "Do not refund" cannot wait behind a run that is about to propose the refund.

        A failure here stops nothing, since the message is reported again before any open call is asked for.
        """
        if messages := await self._conversation_with(session, message, message_id):
            await self._try_to_report(session, messages)

    async def _try_to_report(self, session: str, messages: list[Any]) -> None:
        """Report a customer's message, or the agent's answer, without which the task would read "Awaiting caller"."""
        try:
            await asyncio.wait_for(self._gate.client.add_messages(session, messages), _SECONDS_TO_REPORT)
        except Exception as error:
            log.warning("A message of %r has not reached Countersign yet: %r", session, error)

    @abstractmethod
    async def _conversation_with(self, session: str, message: str, message_id: str | None) -> list[Any] | None:
        """Give the saved conversation with this message at its end, or None if it is the first or no new one."""

    @abstractmethod
    async def _run(
        self, session: str, message: str | None, message_id: str | None, options: dict[str, Any], keeps_answer: bool
    ) -> Outcome:
        """Run the agent, with the conversation locked. With `keeps_answer`, the answer is saved as unsent."""

    @abstractmethod
    async def _unsent(self, session: str) -> list[Any]:
        """Give the saved answers that are still to be delivered, oldest first."""

    @abstractmethod
    async def _keep_unsent(self, session: str, answers: list[Any]) -> None:
        """Save that only these answers are still to be delivered."""
