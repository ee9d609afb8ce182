"""One call, from the first request to its result, as steps that do no I/O. Both clients carry out the same steps."""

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
        self.status, self.detail = status, detail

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
    """Call this, and run the coroutine if it gives one. It notes its own report, since its thread outlasts a cancel."""

    function: Callable[[], Coroutine[Any, Any, None] | None]


Steps = Generator[Request | Pause | Enter, Any, Any]


class Calling:
    """`unreported` outlasts the call: if the server is away until the time runs out, the next call reports."""

    def __init__(self, run: Callable[..., Any] | None, timeout: float | None, unreported: dict[str, str]) -> None:
        self._run, self._unreported = run, unreported
        self._end = math.inf if timeout is None else time.monotonic() + timeout
        self._seen: Call | None = None
        self._sent_at = 0.0  # Of the last request.

    def steps(self, path: str, body: str) -> Steps:
        self._seen = call = document((yield from self._send(path, body, _FIRST_WAIT)))
        path, refusals = f"calls/{call['id']}", 0
        while call["result"] is None or call["id"] in self._unreported:
            if call["id"] in self._unreported:
                response = yield from self._send(f"{path}/report", self._unreported[call["id"]])
                if response.status_code not in _NO_ACCESS:
                    self._unreported.pop(call["id"], None)
            elif call["claimable"] and (yield from self._claim(call)):
                continue
            else:
                if call["claimable"]:
                    yield self._pause(refusals := refusals + 1)
                if self._left <= 0:
                    raise Pending(call)
                response = yield from self._send(path, None, _LONGEST_WAIT)
            self._seen = call = document(response)
        return call["result"]

    @property
    def _left(self) -> float:
        return max(self._end - time.monotonic(), 0)

    def _pause(self, tries: int, at_least: float = 0) -> Pause:
        return Pause(min(at_least + back_off(tries, first=0.1, longest=2), self._left))

    def _is_passing(self, status: int) -> bool:
        """A new call may be over a limit of ours. Once it is stored, a 429 can only be a proxy's."""
        return status >= 500 or status == 408 or (status == 429 and self._seen is not None)

    def _send(self, path: str, body: str | None, wait: float = 0) -> Steps:
        """Every request is safe to send again. A claim whose answer was lost gets 409, and nothing is entered."""
        for tries in count(1):
            self._sent_at = time.monotonic()
            answer = yield Request(path, body, min(wait, self._left))
            if isinstance(answer, httpx.Response) and not self._is_passing(answer.status_code):
                return answer
            if tries == 1:
                log.warning("Countersign does not answer, and will be asked again: %r", answer)
            if self._left <= 0:
                raise Pending(self._seen)
            yield self._pause(tries, _asked_to_wait(answer))

    def _claim(self, call: Call) -> Steps:
        """False if the claim was refused. Otherwise the function has had its one chance, and a report is due."""
        if self._run is None:
            raise ValueError(f"{call['tool']} is a by_caller tool, so this call needs run=, the function to enter.")
        run = Bound(self._run)
        response = yield from self._send(f"calls/{call['id']}/claim", "{}")
        if response.status_code == 409:
            return False
        claim = document(response)
        arguments, deadline = jsontext.loads(claim["arguments"]), datetime.fromisoformat(claim["deadline"])
        context = Context(task_id=call["task"], deadline=deadline, operation_id=claim["operation_id"])
        is_late = _lateness(deadline, response, self._sent_at)

        def enter() -> Coroutine[Any, Any, None] | None:
            with self._noting_failure(call):
                if is_late():  # This process was frozen, and by now someone may have settled the write.
                    raise ToolError(Code.TIMEOUT, "The write's time ran out before it could be started.")
                if inspect.isawaitable(value := run(context, arguments)):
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
    """The seconds of a Retry-After header, or 0."""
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
    """A write that returned has happened, even if its value cannot be sent."""
    if not isinstance(value, Accepted):
        return results.of_write(value, _LARGEST_RESULT).text
    data = None if results.of_read(value.data, _LARGEST_RESULT).code else value.data
    return results.serialise(
        {"accepted": {"reference": str(value.reference), "data": data, "within": float(value.within)}}
    )


def _lateness(end: datetime, response: httpx.Response, sent_at: float) -> Callable[[], bool]:
    """By our clock or the server's, whichever is ahead."""
    date = response.headers.get("date")
    allowed = (end - parsedate_to_datetime(date)).total_seconds() if date else math.inf
    return lambda: datetime.now(UTC) >= end or time.monotonic() - sent_at >= allowed
