"""A gate session and a recording of one account, agent and name are two sides of one conversation."""

from collections import defaultdict, deque
from collections.abc import Callable, Hashable

from django.db.models import QuerySet

from loops.ingest.meaning import plain_arguments
from loops.models import Proposal, Task

_Made = tuple[int, str | None, str, str]  # A proposal's key, call id, tool and arguments.
# Servers reuse ids, and clients add to them. So first by both, then by the id, and then by what was asked.
_MATCHES: tuple[Callable[[_Made], Hashable], ...] = (
    lambda made: made[1:],
    lambda made: made[1:3],
    lambda made: made[2:],
)


def session_of(recording: Task) -> Task | None:
    """Of the same team, so that whoever may read one may read the other."""
    identity = recording.recording.session if hasattr(recording, "recording") else ""
    return Task.objects.filter(identity=identity, team=recording.team).first() if identity else None


def recordings_of(session: Task) -> QuerySet[Task]:
    """One from the proxy and one from traces, at most."""
    if not (session.is_session and session.identity):
        return Task.objects.none()
    return Task.objects.filter(recording__session=session.identity, team=session.team).order_by("origin")


def gated_calls(recording: Task, session: Task) -> dict[int, int]:
    """For each recorded proposal that went through the gate, the session's. Each is matched once, in order."""
    recorded, gated = _made(recording), _made(session)
    pairs: dict[int, int] = {}
    for key_of in _MATCHES:
        free: dict[Hashable, deque[int]] = defaultdict(deque)
        taken = set(pairs.values())
        for made in gated:
            if made[0] not in taken:
                free[key_of(made)].append(made[0])
        for made in recorded:
            if made[0] not in pairs and (fitting := free.get(key_of(made))):
                pairs[made[0]] = fitting.popleft()
    return pairs


def _made(task: Task) -> list[_Made]:
    rows = Proposal.objects.filter(task=task).order_by("pk").values_list("pk", "call_id", "tool", "arguments")
    return [(pk, call_id, tool, plain_arguments(arguments or "")) for pk, call_id, tool, arguments in rows]
