"""Take the calls of one reply through the gate, as far as they go without a person. No framework is needed here."""

import inspect
import logging
import math
import time
from collections.abc import Callable, Collection, Mapping
from typing import Any, TypedDict

import httpx

from countersign_client import jsontext
from countersign_client.call_ids import call_id
from countersign_client.clients import AsyncClient
from countersign_client.errors import GateError, Pending

log = logging.getLogger(__name__)
_SECONDS_TO_KEEP_TOOLS = 60
# The server holds an answer until there is a result, so short waits are how we learn early that a person is needed.
_FIRST_WAIT = 0.25
_LONGEST_WAIT = 2
_OVERTAKEN = {
    "ok": False,
    "error": {
        "code": "NOT_RUN",
        "message": "The customer wrote before this could be requested. Request it again if it is still wanted.",
    },
}
# This is no `ok: false`, because the write may have been paid before it was erased.
_ERASED = {
    "status": "unknown",
    "message": "The record of this request has been erased, so what came of it cannot be told. "
    "Do not say that it failed or that it is done, and do not request it again. Ask a person to find out.",
}
Result = dict[str, Any]


class Unavailable(Exception):
    """Countersign did not answer in time. The conversation is saved, so run it again later."""


class GatedCall(TypedDict):
    """One call of a model's reply, as it is kept in the saved state."""

    tool: str
    arguments: str
    models_id: str
    call_id: str
    request_id: str | None  # The server's id for it, once the server has answered.
    link: str | None  # The page on which a person decides.


def calls_of(messages: Any, proposed: list[tuple[str, Any, str]]) -> list[GatedCall]:
    """Give ids to the calls of the reply that `messages` end with. Each is (tool, arguments, the model's id)."""
    return [
        GatedCall(
            tool=tool,
            arguments=arguments if isinstance(arguments, str) else jsontext.dumps_arguments(arguments),
            models_id=models_id,
            call_id=call_id(messages, place, models_id),
            request_id=None,
            link=None,
        )
        for place, (tool, arguments, models_id) in enumerate(proposed)
    ]


def refuse_doubles(specs: list[dict[str, Any]], own_tools: Collection[str]) -> None:
    """A tool that was moved to Countersign and also left in the agent could run there with no approval."""
    for spec in specs:
        if spec["name"] in own_tools:
            raise ValueError(f"{spec['name']} is both gated and the agent's own tool. Take it out of the agent.")


def is_outage(error: BaseException) -> bool:
    """Whether an error says that Countersign is away, and not that it refuses."""
    return isinstance(error, httpx.TransportError | Unavailable) or (
        isinstance(error, GateError) and (error.status >= 500 or error.status in (408, 429))
    )


async def resolved(value: Any) -> Any:
    """Give what a user's function returned, whether it is async or not."""
    return await value if inspect.isawaitable(value) else value


class Gate:
    """An agent's gated tools, and the way to call them.

    - `functions` are those of the `by_caller` tools, by name.
    - `about(session)` gives more keywords for each call, such as `context` and `url`. It may be async.
    - `patience` is how many seconds to wait for a call that needs no person.
    """

    def __init__(
        self,
        client: AsyncClient,
        *,
        functions: Mapping[str, Callable[..., Any]] | None = None,
        about: Callable[[str], Any] | None = None,
        patience: float = 30,
    ) -> None:
        if not isinstance(client, AsyncClient):
            raise TypeError(f"An adapter needs a countersign_client.AsyncClient, not a {type(client).__name__}.")
        self.client = client
        self._functions = functions or {}
        self._about = about or (lambda session: {})
        self._patience = patience
        self._specs: list[dict[str, Any]] = []
        self._fetched_at = -math.inf

    async def specs(self, open_calls: list[GatedCall] | None = None) -> list[dict[str, Any]]:
        """List each tool's name, description and parameters. In an outage these are the last known ones, or none.

        A framework drops a paused call whose tool is gone, so the tools of `open_calls` are always listed.
        """
        if time.monotonic() - self._fetched_at > _SECONDS_TO_KEEP_TOOLS:
            try:
                self._specs = [tool["function"] for tool in await self.client.tools()]
                self._fetched_at = time.monotonic()
            except Exception as error:
                if not is_outage(error):
                    raise
                log.warning("Countersign does not answer, so the model gets %d gated tools", len(self._specs))
        gone = {call["tool"] for call in open_calls or ()} - {spec["name"] for spec in self._specs}
        nothing = {"description": "No longer available.", "parameters": {"type": "object", "properties": {}}}
        return [*self._specs, *({"name": name, **nothing} for name in sorted(gone))]

    async def results(
        self, session: str, calls: list[GatedCall], seen: list[Any], unread: list[Any]
    ) -> list[Result] | None:
        """Give what to tell the model of each call, or None if the conversation must pause until one is ready.

        `seen` is the conversation as the model had it, and `unread` is what the customer has written since. This fills
        in each call's `request_id` and `link`, which are to be saved even if it raises Unavailable.
        """
        if unread:
            has_session = await self._report(session, [*seen, *unread])
            if not has_session and not any(call["request_id"] for call in calls):
                # The gate has nowhere to keep the new words, so policy could approve a write that they take back.
                return [_OVERTAKEN for _ in calls]
        about = {**await resolved(self._about(session)), "session": session, "messages": seen}
        results: dict[int, Result] = {}
        give_up_at = time.monotonic() + self._patience
        wait = _FIRST_WAIT
        while True:
            waiting: list[dict[str, Any] | None] = []
            for place, call in enumerate(calls):
                if place in results:
                    continue
                try:
                    results[place] = await self._ask(call, about, 0 if waiting else wait)
                except Pending as pending:
                    waiting.append(pending.call)
                    if pending.call is None:
                        break  # The server is away, and a later write must not reach it before this one.
                    call["request_id"], call["link"] = pending.call["id"], pending.call["link"]
                except GateError as error:
                    if error.status != 410:
                        raise
                    # The whole session was erased. A later call that it never had must not begin a new one.
                    return [results.get(each, _ERASED) for each in range(len(calls))]
            if not waiting:
                return [results[place] for place in range(len(calls))]
            is_late = time.monotonic() >= give_up_at
            if _may_pause(waiting, is_late):
                return None
            if is_late:
                raise Unavailable(f"Countersign gave no result in {self._patience} s. Run {session!r} again later.")
            wait = min(wait * 2, _LONGEST_WAIT)

    async def _ask(self, call: GatedCall, about: dict[str, Any], wait: float) -> Result:
        run = self._functions.get(call["tool"])
        if call["request_id"]:  # By its id, so that a server which was restored from a backup is not asked anew.
            return await self.client.resume(call["request_id"], run=run, timeout=wait)
        return await self.client.call(
            call["tool"], call["arguments"], call_id=call["call_id"], run=run, timeout=wait, **about
        )

    async def _report(self, session: str, messages: list[Any]) -> bool:
        """Report the customer's new words, before any write is claimed. Returns whether the gate has the session."""
        try:
            return (await self.client.add_messages(session, messages))["task"] is not None
        except Exception as error:
            if not is_outage(error):
                raise
            raise Unavailable(f"Countersign has yet to hear a new message. Run {session!r} again later.") from error


def _may_pause(waiting: list[dict[str, Any] | None], is_late: bool) -> bool:
    """A pause needs a write that `ready` will list later. It never lists a read, and has listed a claimable write."""
    states = []
    for call in waiting:
        if call is None or call["claimable"]:
            return False
        states.append(call["state"])
    return "pending" in states or "unknown" in states or (is_late and any(states))
