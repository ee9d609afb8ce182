"""One call through the gate, from the first request to its result, written as steps that do no I/O.

A generator yields each step (a `Request`, a `Pause` or an `Enter`), and is sent what came of it. The blocking client
and the async one carry out the same steps, so the rules stand only once. A call goes like this:

1. It is posted, and the server answers with its id.
2. It is asked for by that id until it has a result.
3. If it is a `by_caller` write, it becomes claimable once it is approved. The client claims it, enters the user's
   function, and reports how that ended.

The server grants a claim only once, so any request may be sent again, and the function is entered at most once.
"""

import inspect
import json
import logging
import math
import random
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import UTC, datetime
from decimal import Decimal
from email.utils import parsedate_to_datetime
from itertools import count
from typing import Any, TypeVar

import httpx

from countersign_client.errors import GateError, Pending
from countersign_client.functions import Context, ToolError, context_parameter, is_declined, report_of

log = logging.getLogger(__name__)
# A write is soon asked for by its id alone: after a restore, the same post would be a new proposal.
_FIRST_WAIT = 2
_LONGEST_WAIT = 25  # Proxies tend to end a silent request after 30 or 60 seconds.
_LONGEST_RETRY_AFTER = 30
_NO_ACCESS = (401, 403)  # Access may be given back, and the report is still true then.
Call = dict[str, Any]
T = TypeVar("T")


@dataclass(frozen=True)
class Request:
    """Send this, and resume with the response or the network's error."""

    path: str
    body: str | None = None
    wait: float = 0
    cursor: str | None = None


@dataclass(frozen=True)
class Pause:
    seconds: float


@dataclass(frozen=True)
class Enter:
    """Call this function, and run the coroutine if it returns one.

    The function stores its own report, because its thread goes on even if the task that awaits it is cancelled.
    """

    function: Callable[[], Coroutine[Any, Any, None] | None]


Steps = Generator[Request | Pause | Enter, Any, T]


class Calling:
    """The steps of one call.

    `unreported` holds the reports that the server has yet to take, by the call's id. It belongs to the client, so that
    if the server is away until the time runs out, the next try of this call sends the report.
    """

    def __init__(self, run: Callable[..., Any] | None, timeout: float | None, unreported: dict[str, str]) -> None:
        self._run = run
        self._unreported = unreported
        self._end = math.inf if timeout is None else time.monotonic() + timeout
        self._seen: Call | None = None
        self._sent_at = 0.0  # When the last request was sent.

    def steps(self, path: str, body: str | None) -> Steps[dict[str, Any]]:
        """Post a call, or with no body ask for one, and follow it to its result."""
        call = self._read_call((yield from self._send(path, body, _FIRST_WAIT)))
        path = f"calls/{call['id']}"
        refused_claims = 0
        while call["result"] is None or call["id"] in self._unreported:
            report = self._unreported.get(call["id"])  # It is read once, since another thread may send and remove it.
            if report is not None:
                response = yield from self._send(f"{path}/report", report)
                if response.status_code not in _NO_ACCESS:
                    self._unreported.pop(call["id"], None)
                call = self._read_call(response)
                continue
            if call["claimable"]:
                was_entered = yield from self._claim(call)
                if was_entered:
                    continue
                refused_claims += 1
                yield self._pause(refused_claims)
            if self._left <= 0:
                raise Pending(call)
            call = self._read_call((yield from self._send(path, None, _LONGEST_WAIT)))
        return call["result"]

    def _read_call(self, response: httpx.Response) -> Call:
        call = document(response)
        self._seen = call
        return call

    @property
    def _left(self) -> float:
        return max(self._end - time.monotonic(), 0)

    def _pause(self, tries: int, at_least: float = 0) -> Pause:
        return Pause(min(at_least + _back_off(tries), self._left))

    def _is_temporary(self, status: int) -> bool:
        """Whether a status is worth another try. A 429 for a new call is our own limit, and a later one a proxy's."""
        return status >= 500 or status == 408 or (status == 429 and self._seen is not None)

    def _send(self, path: str, body: str | None, wait: float = 0) -> Steps[httpx.Response]:
        """Send a request until it is answered or the time runs out.

        Every request is safe to send again. A claim whose answer was lost gets 409, and nothing is entered.
        """
        tries = 0
        while True:
            tries += 1
            self._sent_at = time.monotonic()
            answer = yield Request(path, body, min(wait, self._left))
            if isinstance(answer, httpx.Response) and not self._is_temporary(answer.status_code):
                return answer
            if tries == 1:
                log.warning("Countersign does not answer, and will be asked again: %r", answer)
            if self._left <= 0:
                raise Pending(self._seen)
            yield self._pause(tries, _asked_to_wait(answer))

    def _claim(self, call: Call) -> Steps[bool]:
        """Claim a write and enter the user's function, after which a report is due. False means it was refused."""
        if self._run is None:
            raise ValueError(f"{call['tool']} is a by_caller tool, so this call needs run=, the function to enter.")
        run, takes_context = self._run, context_parameter(self._run)
        response = yield from self._send(f"calls/{call['id']}/claim", "{}")
        if response.status_code == 409:
            return False
        claim = document(response)
        arguments = json.loads(claim["arguments"], parse_float=Decimal)
        deadline = datetime.fromisoformat(claim["deadline"])
        context = Context(claim["operation_id"], deadline, task_id=call["task"], request_id=call["id"])
        given = {takes_context: context} if takes_context else {}
        is_late = _lateness(deadline, response, self._sent_at)

        def enter() -> Coroutine[Any, Any, None] | None:
            with self._noting_failure(call):
                if is_late():  # This process was frozen, and by now someone may have settled the write.
                    raise ToolError("TIMEOUT", "The write's time ran out before it could be started.")
                value = run(**arguments, **given)
                if inspect.isawaitable(value):
                    return finish(value)
                self._unreported[call["id"]] = report_of(value)
            return None

        async def finish(value: Awaitable[Any]) -> None:
            with self._noting_failure(call):
                self._unreported[call["id"]] = report_of(await value)

        yield Enter(enter)
        return True

    @contextmanager
    def _noting_failure(self, call: Call) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            if not is_declined(error):
                log.exception("%s broke off, so its outcome is reported as unknown", call["tool"])
            self._unreported[call["id"]] = report_of(error)


def asking(request: Request) -> Steps[Any]:
    """Send one request, and give its document.

    A server that is away is asked again for as long as the request may wait, and a busy one for a while. After that
    the failure is raised: a GateError, or httpx's own error if nothing answered.
    """
    began = time.monotonic()
    wait_until, give_up_at = began + request.wait, began + _LONGEST_RETRY_AFTER
    for tries in count(1):
        answer = yield request
        is_away = isinstance(answer, Exception) or answer.status_code >= 500
        seconds = _asked_to_wait(answer)
        again_at = time.monotonic() + seconds
        if not is_away or again_at >= max(wait_until, give_up_at if seconds else began):
            break
        yield Pause(seconds + _back_off(tries))
        request = replace(request, wait=max(wait_until - time.monotonic(), 0))
    if isinstance(answer, Exception):
        raise answer
    return document(answer)


def _back_off(tries: int) -> float:
    """Give the seconds to pause. They are jittered, so that those who failed together do not return together."""
    return min(0.1 * 2 ** min(tries - 1, 5), 2) * random.uniform(1, 1.5)


def _asked_to_wait(answer: httpx.Response | Exception) -> float:
    """Give the seconds of a Retry-After header, or 0."""
    seconds = answer.headers.get("Retry-After", "") if isinstance(answer, httpx.Response) else ""
    return min(float(seconds), _LONGEST_RETRY_AFTER) if seconds.isdecimal() else 0


def document(response: httpx.Response) -> Any:
    try:
        found = json.loads(response.content)
    except ValueError:
        raise GateError(response.status_code, f"{response.url} does not answer as Countersign does.") from None
    if response.status_code != 200:
        raise GateError(response.status_code, str(found.get("detail", found) if isinstance(found, dict) else found))
    return found


def _lateness(end: datetime, response: httpx.Response, sent_at: float) -> Callable[[], bool]:
    """Make a test of whether the deadline `end` has passed, by our clock or the server's, whichever is ahead."""
    date = response.headers.get("date")
    allowed = (end - parsedate_to_datetime(date)).total_seconds() if date else math.inf
    return lambda: datetime.now(UTC) >= end or time.monotonic() - sent_at >= allowed
