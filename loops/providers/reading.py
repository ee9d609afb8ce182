"""Takes in the body of a successful reply, streamed or not, piece by piece."""

from contextlib import suppress

from loops.core.completion import Draft, Exchange, Failure
from loops.core.usage import read_usage
from loops.providers import failures
from loops.providers.formats import FORMATS
from loops.providers.profiles import PROFILES, Profile
from loops.providers.shapes import Json, Unreadable, as_text, check_size, decode
from loops.providers.sse import Events


class Reading:
    """Call `feed` with the body's bytes, cut anywhere, and then `reply` for the JSON or `result` for its meaning."""

    def __init__(self, api: str, rules: Profile = PROFILES["generic"], *, may_stream: bool = True) -> None:
        self._format = FORMATS[api]
        self._rules = rules
        self._stream = self._format.stream()
        self._events = Events()
        self._body = bytearray()
        # This is None until the first byte shows whether the body is a stream. Content types are unreliable, and a
        # server that was asked to stream may answer in one piece.
        self._streamed: bool | None = None if may_stream else False
        self._failure: Failure | None = None
        self.events_taken = 0
        self.ended = False

    def feed(self, piece: bytes) -> None:
        if self._streamed is None:
            piece = piece.lstrip()
            if not piece:
                return
            self._streamed = piece[:1] not in b"{[<"
        try:
            if self._streamed:
                for data in self._events.feed(piece):
                    self._take(data)
            else:
                self._body += piece
                check_size(len(self._body))
        except Unreadable as fault:
            # Skipping an event could drop a digit from an amount, so the whole reply is given up.
            self._fail(Failure(f"The reply {fault}", possibly_billed=True))

    def draft(self) -> Draft:
        return self._stream.draft()

    def reply(self) -> Json:
        """Return the reply as it would have come unstreamed. For a broken stream, that is as much as had arrived."""
        if not self._streamed:
            return {} if self._failure else self._whole_reply()
        with suppress(Unreadable):
            self._take(self._events.rest())
        return self._stream.reply()

    def result(self, broken: Failure | None = None) -> Exchange:
        """Return the completion or the failure that the body amounts to.

        `broken` says why the body was not read to its end. It is ignored if a stream had already given its finish
        reason.
        """
        reply = {} if broken and not self._streamed else self.reply()
        failure = self._failure or failures.inside(reply, self._rules)
        if failure is None and not self._stream.finished:
            failure = broken
        return Exchange(
            failure or self._format.read(reply, self._rules),
            request_id=as_text(reply.get("id")) or "",
            resolved_model=as_text(reply.get("model")) or "",
            usage=read_usage(reply.get("usage")),
        )

    def _whole_reply(self) -> Json:
        try:
            if not self._body.strip():
                raise Unreadable("is blank.")
            return failures.unwrapped(decode(bytes(self._body)))
        except Unreadable as fault:
            self._fail(Failure(f"The reply {fault}"))
            return {}

    def _take(self, data: bytes) -> None:
        if self.ended or data == b"[DONE]":
            self.ended = True
            return
        event = failures.unwrapped(decode(data))
        self._stream.take(event)
        self.events_taken += 1
        self.ended = self._stream.ended
        if failure := failures.inside(event, self._rules):
            self._fail(failure)

    def _fail(self, failure: Failure) -> None:
        self._failure = self._failure or failure
        self.ended = True
