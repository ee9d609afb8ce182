"""Prometheus metrics. All but `recording_failures` come from the database, so any one web process speaks for all."""

from collections.abc import Iterable, Iterator
from datetime import timedelta
from typing import Any

from django.conf import settings
from django.db.models import Case, Count, F, Min, TextField, Value, When
from django.http import Http404, HttpRequest, HttpResponse
from django.utils.crypto import constant_time_compare
from django.views.decorators.http import require_safe
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily, Metric
from prometheus_client.registry import Collector

from console.pages.agents.policy_status import allowance_use, out_of_reach
from console.pages.system.status import SystemStatus
from loops.core.vocabulary import State
from loops.ingest import recordings
from loops.ingest.traces import spans
from loops.models import AllowanceTotal, Operation, Origin, Proposal, Task
from loops.models.operations import UNACKNOWLEDGED

WINDOW = timedelta(minutes=15)  # Totals since the start would read every row at each scrape.


@require_safe
def metrics(request: HttpRequest) -> HttpResponse:
    if not settings.METRICS_TOKEN:
        raise Http404
    if not constant_time_compare(request.headers.get("Authorization", ""), f"Bearer {settings.METRICS_TOKEN}"):
        detail = "Send COUNTERSIGN_METRICS_TOKEN as 'Authorization: Bearer TOKEN'."
        return HttpResponse(detail, "text/plain", 401, headers={"WWW-Authenticate": "Bearer"})
    return HttpResponse(generate_latest(_Figures()), CONTENT_TYPE_PLAIN_0_0_4)


class _Figures(Collector):
    def collect(self) -> Iterator[Metric]:
        status = SystemStatus()
        yield _gauge("workers", "Workers that are alive.", [], [[len(status.workers)]])
        yield _gauge("writes_paused", "1 while writes are paused.", [], [[status.switch.paused]])
        yield _gauge("tasks", "Tasks under way.", ["status"], status.tasks.items())
        yield _gauge("operations", "Operations that have not ended.", ["state"], status.operations.items())
        due = [[queue.agent, queue.due] for queue in status.queues]
        ages = [[queue.agent, queue.age] for queue in status.queues]
        yield _gauge("queue_tasks", "Tasks that wait for a worker.", ["agent"], due)
        yield _gauge("queue_age_seconds", "How long the oldest has waited for a worker.", ["agent"], ages)
        waits = [_wait(status, State.PENDING, "created_at"), _wait(status, State.UNKNOWN, "unknown_at")]
        yield _gauge("operation_age_seconds", "How long the oldest has waited for a person.", ["state"], waits)
        yield from _policy(status)
        yield from _recent(status)
        yield from _recording(status)


def _policy(status: SystemStatus) -> Iterator[GaugeMetricFamily]:
    operations = Operation.objects
    troubles = {
        "escalated": operations.filter(state=State.PENDING).exclude(escalated_needs=[]).count(),
        "out_of_reach": sum(stuck.number for stuck in out_of_reach()),
        "overdue": operations.filter(state=State.ACCEPTED, overdue_at__lte=status.now).count(),
        "unacknowledged": operations.filter(UNACKNOWLEDGED).count(),
    }
    yield _gauge("operations_to_follow_up", "Operations that someone should look at.", ["cause"], troubles.items())
    shares = ([use.team, use.name, float(use.share)] for use in allowance_use(AllowanceTotal.objects.all()))
    help_text = "The share of an allowance that is used. With keys, that of the fullest."
    yield _gauge("allowance_used_ratio", help_text, ["team", "allowance"], shares)


def _recent(status: SystemStatus) -> Iterator[GaugeMetricFamily]:
    ended = Task.objects.filter(ended_at__range=(status.now - WINDOW, status.now), origin=Origin.LIVE)
    stops = ended.values_list("agent", "stop_reason").annotate(Count("pk"))
    yield _gauge("recent_stops", "Tasks that ended in the last 15 minutes.", ["agent", "reason"], stops)
    # A name that the model made up must not become a series of its own.
    name = Case(When(kind="", then=Value("(unknown)")), default=F("tool"), output_field=TextField())
    calls = Proposal.objects.filter(task__in=ended, result__isnull=False).annotate(name=name)
    outcomes = calls.values_list("name", "result__outcome").annotate(Count("pk"))
    yield _gauge("recent_calls", "The calls of those tasks.", ["tool", "outcome"], outcomes)


def _recording(status: SystemStatus) -> Iterator[Metric]:
    yield _gauge("spans_waiting", "Acknowledged spans that wait for a worker.", [], [spans.backlog()[:1]])
    help_text = "Spans of the last 15 minutes that could not be made part of a task."
    yield _gauge("recent_spans_dropped", help_text, ["cause"], spans.dropped_since(status.now - WINDOW))
    help_text = "Requests that this process passed to a provider, and failed to record."
    failures = CounterMetricFamily("countersign_recording_failures", help_text, labels=["cause"])
    for cause, count in recordings.failures.items():
        failures.add_metric([cause], count)
    yield failures


def _wait(status: SystemStatus, state: State, since: str) -> tuple[str, float]:
    oldest = Operation.objects.filter(state=state).aggregate(oldest=Min(since))["oldest"] or status.now
    return state.value, (status.now - oldest).total_seconds()


def _gauge(name: str, help_text: str, labels: list[str], rows: Iterable[Any]) -> GaugeMetricFamily:
    """Each row holds the labels' values, then the figure."""
    family = GaugeMetricFamily(f"countersign_{name}", help_text, labels=labels)
    for *values, figure in rows:
        family.add_metric(values, figure)
    return family
