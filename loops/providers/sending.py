"""Make one attempt at one completion. Whether and when to try again is the caller's decision."""

import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager, nullcontext
from dataclasses import replace
from typing import TYPE_CHECKING

from loops.core.completion import Draft, Exchange, Failure
from loops.core.vocabulary import StopReason
from loops.providers import failures
from loops.providers.credentials import Credentials, MissingCredential, credentials_for
from loops.providers.limit import Cancellation, Interrupted, Limit
from loops.providers.model import Model
from loops.providers.reading import Reading
from loops.providers.scrubbing import scrub_draft, scrub_exchange

if TYPE_CHECKING:
    import httpx

# Each draft is stored whole, so they come at most this often, and a long one less often.
_DRAFT_SECONDS = 0.08
_DRAFT_CHARACTERS_A_SECOND = 200_000
_MAX_ERROR_BYTES = 2**16
_REQUEST_ID_HEADERS = ("x-request-id", "x-ds-trace-id", "request-id")


def send(
    model: Model,
    body: bytes,
    *,
    seconds: float,
    cancelled: Cancellation,
    on_draft: Callable[[Draft], None] | None = None,
) -> Exchange:
    """Whatever the provider or the network does comes back as an Exchange, within `seconds` and the model's timeout.

    `on_draft` is called on this thread. What it raises closes the connection and reaches the caller.
    """
    try:
        credentials = credentials_for(model)
    except MissingCredential as missing:
        return Exchange(Failure(str(missing), StopReason.PROVIDER_AUTH))
    exchange = _Attempt(model, credentials, min(seconds, model.timeout), cancelled, on_draft).make(body)
    if isinstance(exchange.outcome, Failure):
        for value in credentials.private:
            exchange = scrub_exchange(exchange, value)
    for secret in credentials.secrets:
        exchange = scrub_exchange(exchange, secret)
    return exchange


class _Attempt:
    def __init__(
        self,
        model: Model,
        credentials: Credentials,
        seconds: float,
        cancelled: Cancellation,
        on_draft: Callable[[Draft], None] | None,
    ) -> None:
        self._model = model
        self._credentials = credentials
        self._limit = Limit(seconds, cancelled, meanwhile=self._show_draft)
        self._reading = Reading(model.api, model.rules, may_stream=model.stream)
        self._error_body = b""
        self._on_draft = on_draft
        self._shown = Draft()
        self._events_shown = 0
        self._next_draft = 0.0

    def make(self, body: bytes) -> Exchange:
        from loops.providers.connections import NETWORK_ERRORS  # httpx is slow to import, and most commands never send.

        response = None
        broken = None
        try:
            with self._post(body) as response:
                self._read(response)
        except Interrupted as reason:
            broken = Failure(str(reason), possibly_billed=self._limit.sent)
        except NETWORK_ERRORS as error:
            words = f"The connection failed: {str(error) or type(error).__name__}"
            broken = Failure(words, possibly_billed=self._limit.sent)
        exchange = self._reading.result(broken)
        if response is None:
            return exchange
        return self._with_status_and_headers(exchange, response)

    @contextmanager
    def _post(self, body: bytes) -> Iterator["httpx.Response"]:
        import httpx

        from loops.providers.connections import connection_to

        self._limit.next_wait()
        model = self._model
        url = model.url
        headers = {
            "Content-Type": "application/json",
            "Accept": "text/event-stream" if model.stream else "application/json",
            "Accept-Encoding": "identity",  # The size limit then holds for what is kept in memory, too.
            "User-Agent": "countersign",
        }
        request = httpx.Request("POST", url, headers=headers, content=body)
        request.headers.update(self._credentials.headers)
        stand_in = model._transport()
        # llama.cpp closes its socket after a stream though it promised not to, so a stream's is never used again.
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

    def _with_status_and_headers(self, exchange: Exchange, response: "httpx.Response") -> Exchange:
        outcome, headers = exchange.outcome, response.headers
        if not response.is_success:
            rules = self._model.rules
            outcome = failures.from_status(response.status_code, self._error_body, rules, failures.wait_asked(headers))
            outcome = failures.as_advised(outcome, headers)
        elif isinstance(outcome, Failure) and outcome.retry_after is None:
            outcome = replace(outcome, retry_after=failures.wait_asked(headers))
        request_id = exchange.request_id
        for name in _REQUEST_ID_HEADERS:
            if headers.get(name):
                request_id = headers[name]
                break
        return Exchange(outcome, response.status_code, request_id, exchange.resolved_model, exchange.usage)

    def _show_draft(self) -> float | None:
        """Pass the reply so far to `on_draft`, if it has changed. This also runs while the server is silent.

        If it is too soon after the last draft, return the seconds until the next one is due.
        """
        taken = self._reading.events_taken
        if self._on_draft is None or taken == self._events_shown:
            return None
        seconds_until_due = self._next_draft - time.monotonic()
        if seconds_until_due > 0:
            return seconds_until_due
        self._events_shown = taken
        draft = self._reading.draft()
        for secret in self._credentials.secrets:
            draft = scrub_draft(draft, secret)
        if draft != self._shown:
            self._shown = draft
            self._next_draft = time.monotonic() + _DRAFT_SECONDS + len(draft.text) / _DRAFT_CHARACTERS_A_SECOND
            self._on_draft(draft)
        return None
