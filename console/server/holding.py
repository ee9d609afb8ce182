"""How a synchronous view keeps its caller waiting without keeping its thread."""

from collections.abc import Awaitable, Callable

from django.http import HttpResponse


class Held(HttpResponse):
    """A view returns this in place of its answer. The server awaits `wait()`, then calls `answer()` on a thread."""

    def __init__(self, wait: Callable[[], Awaitable[object]], answer: Callable[[], HttpResponse]) -> None:
        super().__init__(status=202)
        self.wait, self.answer = wait, answer
