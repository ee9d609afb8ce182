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
import time
from collections.abc import Awaitable, Callable, Coroutine, Generator, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from itertools import count
from typing import Any

import httpx

from loops.core import jsontext, results
from loops.core.backoff import back_off
from loops.core.vocabulary import Code
from loops.core.waiting import no_result_yet
from loops.tools.contract import Accepted, Context, ToolError
from loops.tools.tool import Bound

log = logging.getLogger(__name__)
# A write is soon asked for by its id alone: after a restore, the same post would be a new proposal.
_FIRST_WAIT = 2
_LONGEST_WAIT = 25  # Proxies tend to end a silent request after 30 or 60 seconds.
_LONGEST_RETRY_AFTER = 30
_LARGEST_RESULT = 1_000_000
_LONGEST_CODE = 200  # The server refuses a report with a longer one, or with none.
_NO_ACCESS = (401, 403)  # Access may be given back, and the report is still true then.
_UNREACHED = "The request may or may not have reached its server, which does not answer. Do not say that it is done."
Call = dict[str, Any]


class GateError(Exception):
    """The server refused a request. `status` is its HTTP status."""

    def __init__(self, status: int, detail: str) -> None:
        super().__init__(status, detail)
        self.status = status
        self.detail = detail

    def __str__(self) -> str:
        return f"{self.status}: {self.detail}"


class Pending(Exception):
    """The time ran out, and the call goes on. Make the same call to wait again. `result` is fit to tell a model."""

    def __init__(self, call: Call | None) -> None:
        super().__init__(call)
        self.call = call  # As it was last seen.
        self.result = no_result_yet(call) if call else {"status": "unknown", "message": _UNREACHED}

    def __str__(self) -> str:
        return str(self.result["message"])


@dataclass(frozen=True)
class Request:
    """Send this, and resume with the response or the network's error."""

    path: str
    body: str | None = None
    wait: float = 0


@dataclass(frozen=True)
class Pause:
    seconds: float


@dataclass(frozen=True)
class Enter:
    """Call this function, and run the coroutine if it returns one.

    The function stores its own report, because its thread goes on even if the task that awaits it is cancelled.
    """

    function: Callable[[], Coroutine[Any, Any, None] | None]


Steps = Generator[Request | Pause | Enter, Any, Any]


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

    def steps(self, path: str, body: str) -> Steps:
        call = self._read_call((yield from self._send(path, body, _FIRST_WAIT)))
        path = f"calls/{call['id']}"
        refused_claims = 0
        while call["result"] is None or call["id"] in self._unreported:
            if call["id"] in self._unreported:
                response = yield from self._send(f"{path}/report", self._unreported[call["id"]])
                if response.status_code not in _NO_ACCESS:
                    self._unreported.pop(call["id"], None)
            else:
                if call["claimable"]:
                    was_entered = yield from self._claim(call)
                    if was_entered:
                        continue
                    refused_claims += 1
                    yield self._pause(refused_claims)
                if self._left <= 0:
                    raise Pending(call)
                response = yield from self._send(path, None, _LONGEST_WAIT)
            call = self._read_call(response)
        return call["result"]

    def _read_call(self, response: httpx.Response) -> Call:
        call = document(response)
        self._seen = call
        return call

    @property
    def _left(self) -> float:
        return max(self._end - time.monotonic(), 0)

    def _pause(self, tries: int, at_least: float = 0) -> Pause:
        return Pause(min(at_least + back_off(tries, first=0.1, longest=2), self._left))

    def _is_temporary(self, status: int) -> bool:
        """Whether a status is worth another try. A 429 for a new call is our own limit, and a later one a proxy's."""
        return status >= 500 or status == 408 or (status == 429 and self._seen is not None)

    def _send(self, path: str, body: str | None, wait: float = 0) -> Steps:
        """Send a request until it is answered or the time runs out.

        Every request is safe to send again. A claim whose answer was lost gets 409, and nothing is entered.
        """
        for tries in count(1):
            self._sent_at = time.monotonic()
            answer = yield Request(path, body, min(wait, self._left))
            if isinstance(answer, httpx.Response) and not self._is_temporary(answer.status_code):
                return answer
            if tries == 1:
                log.warning("Countersign does not answer, and will be asked again: %r", answer)
            if self._left <= 0:
                raise Pending(self._seen)
            yield self._pause(tries, _asked_to_wait(answer))

    def _claim(self, call: Call) -> Steps:
        """Claim a write and enter the user's function, after which a report is due. False means it was refused."""
        if self._run is None:
            raise ValueError(f"{call['tool']} is a by_caller tool, so this call needs run=, the function to enter.")
        run = Bound(self._run)
        response = yield from self._send(f"calls/{call['id']}/claim", "{}")
        if response.status_code == 409:
            return False
        claim = document(response)
        arguments = jsontext.loads(claim["arguments"])
        deadline = datetime.fromisoformat(claim["deadline"])
        context = Context(task_id=call["task"], deadline=deadline, operation_id=claim["operation_id"])
        is_late = _lateness(deadline, response, self._sent_at)

        def enter() -> Coroutine[Any, Any, None] | None:
            with self._noting_failure(call):
                if is_late():  # This process was frozen, and by now someone may have settled the write.
                    raise ToolError(Code.TIMEOUT, "The write's time ran out before it could be started.")
                value = run(context, arguments)
                if inspect.isawaitable(value):
                    return finish(value)
                self._unreported[call["id"]] = _report(value)
            return None

        async def finish(value: Awaitable[Any]) -> None:
            with self._noting_failure(call):
                self._unreported[call["id"]] = _report(await value)

        yield Enter(enter)
        return True

    @contextmanager
    def _noting_failure(self, call: Call) -> Iterator[None]:
        try:
            yield
        except ToolError as error:
            code = error.code[:_LONGEST_CODE] or Code.TOOL_ERROR
            self._unreported[call["id"]] = results.failure(code, error.message).text
        except Exception:
            log.exception("%s broke off, so its outcome is reported as unknown", call["tool"])
            self._unreported[call["id"]] = '{"unknown": true}'


def fetching(path: str) -> Steps:
    """Get a document. A busy server is asked again for a while, and any other failure is raised."""
    give_up_at = time.monotonic() + _LONGEST_RETRY_AFTER
    for tries in count(1):
        answer = yield Request(path)
        if isinstance(answer, Exception):
            raise answer
        seconds = _asked_to_wait(answer)
        if answer.status_code != 503 or not seconds or time.monotonic() + seconds > give_up_at:
            return document(answer)
        yield Pause(seconds + back_off(tries, first=0.1, longest=2))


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


def _report(value: Any) -> str:
    """Word the report of a function that returned. The write has happened, even if its value cannot be sent."""
    if not isinstance(value, Accepted):
        return results.of_write(value, _LARGEST_RESULT).text
    data = None if results.of_read(value.data, _LARGEST_RESULT).code else value.data
    return results.serialise(
        {"accepted": {"reference": str(value.reference), "data": data, "within": float(value.within)}}
    )


def _lateness(end: datetime, response: httpx.Response, sent_at: float) -> Callable[[], bool]:
    """Make a test of whether the deadline `end` has passed, by our clock or the server's, whichever is ahead."""
    date = response.headers.get("date")
    allowed = (end - parsedate_to_datetime(date)).total_seconds() if date else math.inf
    return lambda: datetime.now(UTC) >= end or time.monotonic() - sent_at >= allowed
