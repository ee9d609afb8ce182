"""Takes in the body of a successful reply, streamed or not, piece by piece."""

from contextlib import suppress

from loops.core.completion import Draft, Exchange, Failure
from loops.providers import chat, failures, responses
from loops.providers.chat_stream import ChatStream
from loops.providers.model import Model
from loops.providers.shapes import Json, Unreadable, as_text, check_size, decode
from loops.providers.sse import Events


class Reading:
    def __init__(self, model: Model) -> None:
        self._format = responses if model.api == "responses" else chat
        self._stream = responses.ResponsesStream() if model.api == "responses" else ChatStream()
        self._events = Events()
        self._body = bytearray()
        # The first byte tells: content types are unreliable, and a server asked to stream may answer whole.
        self._streamed: bool | None = None if model.stream else False
        self._failure: Failure | None = None
        self.events_taken = 0
        self.ended = False

    def feed(self, piece: bytes) -> None:
        if self._streamed is None:
            if not (piece := piece.lstrip()):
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

    def result(self, broken: Failure | None = None) -> Exchange:
        """What came of it. `broken` says why the body was not read to its end; past a finish reason, no matter."""
        if self._streamed:
            with suppress(Unreadable):
                self._take(self._events.rest())
            reply = self._stream.reply()
        else:
            reply = {} if broken or self._failure else self._whole_reply()
        outcome = self._failure or failures.inside(reply) or (None if self._stream.finished else broken)
        return Exchange(
            outcome or self._format.read(reply),
            request_id=as_text(reply.get("id")) or "",
            resolved_model=as_text(reply.get("model")) or "",
            usage=self._format.usage(reply),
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
        if failure := failures.inside(event):
            self._fail(failure)

    def _fail(self, failure: Failure) -> None:
        self._failure = self._failure or failure
        self.ended = True
