"""Tell a browser which of its topics have changed. static/changes.js is the other end.

The answer is held until there is news, and then ends. So it passes a proxy that buffers, which an endless stream of
events would not."""

import json
import random
import re
import time
from collections.abc import AsyncIterator

from django.http import HttpRequest, JsonResponse, StreamingHttpResponse
from django.http.response import HttpResponseBase

from console.live.topics import SHARED
from console.live.watcher import Listener, watcher
from console.pages.guard import page
from loops.actions.errors import Invalid
from loops.models import Actor, Right, Task

HOLD_SECONDS = 300  # Then the browser asks again, and its sign-in is checked again.
KEEP_ALIVE_SECONDS = 25
MOST_TOPICS = 200
_LONGEST_REST = 5
# One approval concerns every open inbox. They are told a few at a time, so that their refreshes leave room for clicks.
TOLD_AT_ONCE, TOLD_EACH_SECOND = 20, 20
_TOPIC = re.compile(r"\w{1,32}", re.ASCII)
_last_turn_at = 0.0  # When the last browser that waits for its turn will be told.


@page()
def changes(request: HttpRequest, actor: Actor) -> HttpResponseBase:
    """Answer `?TOPIC=VERSION&...` with `{TOPIC: VERSION}` for the topics that differ, as soon as one does.

    `&rest=MILLISECONDS` holds news of the shared topics back for that long. A task that the reader may not see never
    changes.
    """
    seen = request.GET.dict()
    rest = seen.pop("rest", "0")
    if len(seen) > MOST_TOPICS or not all(map(_TOPIC.fullmatch, seen)) or not re.fullmatch("[0-9]{1,6}", rest):
        raise Invalid(f"Ask for up to {MOST_TOPICS} topics, as ?TOPIC=VERSION.")
    if not seen:
        return JsonResponse({})
    allowed = set(SHARED)
    ids = seen.keys() - allowed
    if ids and actor.account.may(Right.READ):
        allowed.update(Task.objects.visible_to(actor.account).filter(pk__in=ids).values_list("pk", flat=True))
    seen = {topic: version for topic, version in seen.items() if topic in allowed}
    return StreamingHttpResponse(_answer(seen, min(int(rest) / 1000, _LONGEST_REST)), content_type="application/json")


async def _answer(seen: dict[str, str], rest: float) -> AsyncIterator[str]:
    """Yield spaces, which keep the connection alive, and then the news as JSON."""
    began = time.monotonic()
    end = began + HOLD_SECONDS * random.uniform(0.8, 1)  # Or all would come back together after a restart.
    with watcher.listen(seen=seen) as listener:
        while not _news(listener, seen) and not listener.must_end and time.monotonic() < end:
            if not await listener.changed(KEEP_ALIVE_SECONDS):
                if watcher.is_failing:  # The next request will meet the error, and the page will say so.
                    break
                yield " "
        news = _news(listener, seen)
        # News of a task, and a topic's first version, are told at once. Any other waits for its rest and its turn.
        if news and news.keys() <= SHARED.keys() and all(seen[topic] for topic in news):
            await _wait_unless_a_task_changes(listener, seen, began + rest)
            await _wait_unless_a_task_changes(listener, seen, _next_turn())
        yield json.dumps(_news(listener, seen))


def _news(listener: Listener, seen: dict[str, str]) -> dict[str, str | None]:
    return {topic: version for topic, version in listener.seen.items() if version != seen[topic]}


async def _wait_unless_a_task_changes(listener: Listener, seen: dict[str, str], until: float) -> None:
    while time.monotonic() < until and not listener.must_end and _news(listener, seen).keys() <= SHARED.keys():
        await listener.changed(until - time.monotonic())


def _next_turn() -> float:
    """When the next browser may be told of a shared topic: at once for the first few, and then at an even rate."""
    global _last_turn_at
    _last_turn_at = max(_last_turn_at, time.monotonic() - TOLD_AT_ONCE / TOLD_EACH_SECOND) + 1 / TOLD_EACH_SECOND
    return _last_turn_at
