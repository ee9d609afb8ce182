"""How the installation stands, for the system page, the metrics and `countersign status`. Each figure uses an index."""

from dataclasses import dataclass
from functools import cached_property

from django.conf import settings
from django.db.models import Count, Min
from django.utils import timezone

from loops.core.vocabulary import OPEN, UNDER_WAY, State
from loops.models import Operation, Task, WorkerHeartbeat, WriteSwitch
from loops.runner.scheduling import versions
from loops.runner.scheduling.capacity import by_agent

_NOT_ENDED = OPEN | {State.ACCEPTED}


@dataclass(frozen=True)
class Limit:
    label: str
    variable: str
    value: int  # 0 is none.


class SystemStatus:
    def __init__(self) -> None:
        self.now = timezone.now()

    @cached_property
    def switch(self) -> WriteSwitch:
        return WriteSwitch.objects.first() or WriteSwitch()

    @cached_property
    def workers(self) -> list[WorkerHeartbeat]:
        return list(WorkerHeartbeat.objects.filter(alive_until__gt=self.now).order_by("name"))

    @cached_property
    def warnings(self) -> list[str]:
        return versions.differences(self.workers)

    @cached_property
    def lost_workers(self) -> list[WorkerHeartbeat]:
        """Those that fell silent in the last day, without signing off."""
        return list(WorkerHeartbeat.objects.filter(alive_until__lte=self.now).order_by("-alive_until")[:10])

    @cached_property
    def tasks(self) -> dict[str, int]:
        counts = Task.objects.filter(status__in=UNDER_WAY).values_list("status").annotate(Count("pk"))
        return dict.fromkeys(sorted(map(str, UNDER_WAY)), 0) | dict(counts)

    @cached_property
    def operations(self) -> dict[str, int]:
        counts = Operation.objects.filter(state__in=_NOT_ENDED).values_list("state").annotate(Count("pk"))
        return dict.fromkeys(sorted(map(str, _NOT_ENDED)), 0) | dict(counts)

    @cached_property
    def queues(self) -> list["Queue"]:
        due = by_agent(Task.objects.filter(due_at__lte=self.now, holder="")).values_list("agent_name")
        waiting = {agent: (n, since) for agent, n, since in due.annotate(Count("pk"), Min("due_at"))}
        leased = by_agent(Task.objects.filter(lease_until__isnull=False))
        running = dict(leased.values_list("agent_name").annotate(Count("pk")))
        serving = [agent for worker in self.workers for agent in worker.agents]
        queues = []
        for agent in sorted({*waiting, *running, *serving}):
            count, since = waiting.get(agent, (0, self.now))
            age = (self.now - since).total_seconds()
            queues.append(Queue(agent, serving.count(agent), running.get(agent, 0), count, age))
        return queues

    @property
    def queue_age(self) -> float:
        return max((queue.age for queue in self.queues), default=0)

    @property
    def limits(self) -> list[Limit]:
        labels = {
            "ACCOUNT_TASKS_PER_MINUTE": "New tasks a minute, for one account",
            "TEAM_TASKS_PER_MINUTE": "New tasks a minute, for one team",
            "TEAM_STORED_BYTES": "Stored bytes, for one team",
            "AGENT_RUNNING_TASKS": "Running tasks, for one agent",
            "REQUEST_BYTES": "Bytes in one request",
        }
        return [Limit(label, f"COUNTERSIGN_{name}", getattr(settings, name)) for name, label in labels.items()]


@dataclass(frozen=True)
class Queue:
    agent: str
    workers: int
    running: int
    due: int
    age: float  # Seconds that the oldest due task has waited for a worker.
