"""One attempt at one completion."""

import os
import re
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from loops.core.completion import Draft, Exchange, Failure
from loops.core.vocabulary import StopReason
from loops.providers import failures
from loops.providers.limit import Interrupted, Limit
from loops.providers.model import Model
from loops.providers.reading import Reading
from loops.providers.scrubbing import scrub_draft, scrub_exchange

if TYPE_CHECKING:
    import httpx

_DRAFT_SECONDS = 0.2
_MAX_ERROR_BYTES = 2**16
_REQUEST_ID_HEADERS = ("x-request-id", "x-ds-trace-id", "request-id")


def send(
    model: Model,
    body: bytes,
    *,
    seconds: float,
    cancelled: threading.Event,
    on_draft: Callable[[Draft], None] | None = None,
) -> Exchange:
    """Whatever the provider or the network does comes back as an Exchange, within `seconds` and the model's timeout.

    `on_draft` is called on this thread. What it raises closes the connection and reaches the caller.
    """
    key = os.environ.get(model.key_variable, "").strip() if model.key_variable else ""
    if model.key_variable and not re.fullmatch("[!-~]+", key):
        fault = "holds characters that no API key has" if key else "is not set"
        return Exchange(Failure(f"The environment variable {model.key_variable} {fault}.", StopReason.PROVIDER_AUTH))
    attempt = _Attempt(model, key, min(seconds, model.timeout), cancelled, on_draft)
    return scrub_exchange(attempt.make(body), key)


class _Attempt:
    def __init__(
        self,
        model: Model,
        key: str,
        seconds: float,
        cancelled: threading.Event,
        on_draft: Callable[[Draft], None] | None,
    ) -> None:
        self._model = model
        self._key = key
        self._limit = Limit(seconds, cancelled, meanwhile=self._show_draft)
        self._reading = Reading(model)
        self._error_body = b""
        self._on_draft = on_draft
        self._shown = Draft()
        self._events_shown = 0
        self._next_draft = 0.0

    def make(self, body: bytes) -> Exchange:
        from loops.providers.connections import NETWORK_ERRORS  # httpx is slow to import, and most commands never send.

        response, broken = None, None
        try:
            with self._post(body) as response:
                self._read(response)
        except Interrupted as reason:
            broken = Failure(str(reason), possibly_billed=self._limit.sent)
        except NETWORK_ERRORS as error:
            words = f"The connection failed: {str(error) or type(error).__name__}"
            broken = Failure(words, possibly_billed=self._limit.sent)
        exchange = self._reading.result(broken)
        return exchange if response is None else self._with_head(exchange, response)

    @contextmanager
    def _post(self, body: bytes) -> Iterator["httpx.Response"]:
        import httpx

        from loops.providers.connections import connection_to

        self._limit.next_wait()
        model, url = self._model, self._model.url
        headers = {
            "Content-Type": "application/json",
            "Accept": "text/event-stream" if model.stream else "application/json",
            "Accept-Encoding": "identity",  # The size limit then holds for what is kept in memory, too.
            "User-Agent": "countersign",
        }
        if self._key:
            headers["Authorization"] = f"Bearer {self._key}"
        request = httpx.Request("POST", url, headers=headers, content=body)
        # llama.cpp closes its socket after a stream though it promised not to, so a stream's is never used again.
        stand_in = model._transport()
        route = nullcontext(stand_in) if stand_in else connection_to(url, self._limit, reuse=not model.stream)
        with route as transport, closing(transport.handle_request(request)) as response:
            yield response

    def _read(self, response: "httpx.Response") -> None:
        for piece in response.stream:  # type: ignore[union-attr]
            if response.is_success:
                self._reading.feed(piece)
            else:
                self._error_body += piece
            if self._reading.ended or len(self._error_body) > _MAX_ERROR_BYTES:
                return
            self._limit.next_wait()

    def _with_head(self, exchange: Exchange, response: "httpx.Response") -> Exchange:
        outcome, headers = exchange.outcome, response.headers
        if not response.is_success:
            outcome = failures.from_status(response.status_code, self._error_body)
        if isinstance(outcome, Failure):
            outcome = replace(outcome, retry_after=failures.retry_after(headers.get("retry-after", "")))
        request_id = next(filter(None, map(headers.get, _REQUEST_ID_HEADERS)), exchange.request_id)
        return Exchange(outcome, response.status_code, request_id, exchange.resolved_model, exchange.usage)

    def _show_draft(self) -> None:
        """Also runs while the server is silent, so the last fragment before a pause is not left unshown."""
        taken = self._reading.events_taken
        if self._on_draft is None or taken == self._events_shown or time.monotonic() < self._next_draft:
            return
        self._events_shown = taken
        draft = scrub_draft(self._reading.draft(), self._key)
        if draft != self._shown:
            self._shown = draft
            self._on_draft(draft)
        self._next_draft = time.monotonic() + _DRAFT_SECONDS
