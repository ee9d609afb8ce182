"""Ask the model for one completion, and try again later where that may help."""

import logging
import time
from decimal import Decimal
from typing import Any

from django.utils import timezone

from loops.core import jsontext
from loops.core.backoff import back_off
from loops.core.budget import Stop, overgrown, overspent
from loops.core.completion import Completion, Draft, Exchange, Failure
from loops.core.vocabulary import Status, StopReason
from loops.models import AgentSnapshot, Attempt, Round
from loops.models.db import release_connection
from loops.providers import send
from loops.runner import tasks
from loops.runner.invoke import in_seconds
from loops.runner.loop import rounds
from loops.runner.loop.history import History
from loops.runner.run import Released, Run

log = logging.getLogger(__name__)
FIRST_BACK_OFF = 0.5
LONGEST_BACK_OFF = 30
# A first attempt that the budget cuts off sooner than this says nothing about the provider.
_FAIR_CHANCE_SECONDS = 60
_DRAFT_ARGUMENTS_LENGTH = 20_000
_DRAFT_TEXT_LENGTH = 1_000_000


def ask(run: Run, history: History, setup: AgentSnapshot) -> Round | None:
    """Send one request to the model, and return the round that the task goes on from.

    Return None if the model must be asked again at once. Raise `Released` if the task has ended, or must wait to try
    again.
    """
    task = run.task
    model = run.agent.model
    _stop_if_over_budget(run, history)
    # On SQLite this commit does not wait for the disk, so after a power cut the last reads may run again. The reply's
    # commit does wait, which makes this one durable too.
    run.save(durable=False, attempts=task.attempts + 1, asking_since=timezone.now(), setup_id=setup.pk, due_at=None)
    if task.has_waiting_messages:  # They came since the last commit, and belong in this request.
        run.save(attempts=task.attempts - 1, asking_since=None)
        return None
    release_connection()
    started = time.monotonic()
    exchange = send(
        model,
        history.conversation.body(first=task.turn_requests == 0),
        seconds=min(model.timeout, run.seconds_left),
        cancelled=run.lease.interrupted,
        on_draft=lambda draft: _store_draft(run, draft),
    )
    attempt = _attempt(run, exchange, time.monotonic() - started)
    log.info("task=%s round=%d status=%s seconds=%.3f", task.pk, attempt.round_number, attempt.status, attempt.seconds)
    spent = {"tokens": task.tokens + (attempt.total_tokens or 0), "asking_since": None, "draft": ""}
    if attempt.cost_text:
        spent["cost_text"] = str((task.cost or 0) + Decimal(attempt.cost_text))
    for field, value in spent.items():  # The reply is judged against the new totals, before they are stored.
        setattr(task, field, value)
    if isinstance(exchange.outcome, Completion):
        return rounds.record(run, history, exchange.outcome, attempt, spent)
    _after_failure(run, exchange.outcome, attempt, spent)
    return None


def _stop_if_over_budget(run: Run, history: History) -> None:
    task = run.task
    budget = run.agent.budget
    if task.failures and run.seconds_left <= 0:
        run.stop(_used_up_by_provider(run))
    run.stop_if_out_of_time()
    if why := overspent(budget, task.tokens, task.cost):
        run.stop(why)
    if why := overgrown(budget, history.conversation.size):
        run.stop(why)
    if task.turn_requests >= budget.requests:  # The budget was lowered while the task waited.
        run.stop(Stop(StopReason.REQUEST_BUDGET, f"All {budget.requests} requests are used."))


def _after_failure(run: Run, failure: Failure, attempt: Attempt, spent: dict[str, Any]) -> None:
    """Store the failed attempt, and then stop the task or park it until its next try."""
    if run.lease.interrupted.is_set():  # We broke the request off ourselves, so it is no failure of the provider's.
        with run.progress(**spent):
            attempt.save()
        return
    failures = run.task.failures + 1
    delay = max(back_off(failures, FIRST_BACK_OFF, LONGEST_BACK_OFF), failure.retry_after or 0)
    why = _reason_to_give_up(run, failure, failures, delay, attempt.seconds or 0)
    if not why:
        run.charge(delay)
    with run.progress(failures=failures, **spent):
        attempt.save()
        if why:
            tasks.stop(run.task, why)
        else:
            tasks.park(run.task, Status.QUEUED, in_seconds(delay), f"Trying again shortly. {failure.message}")
    raise Released


def _reason_to_give_up(run: Run, failure: Failure, failures: int, delay: float, waited: float) -> Stop | None:
    budget = run.agent.budget
    if failure.stop_reason:
        return Stop(failure.stop_reason, failure.message)
    if run.seconds_left <= 0 and failures == 1 and waited < _FAIR_CHANCE_SECONDS:
        return Stop(StopReason.DEADLINE, f"The {budget.seconds:g} s of working time ran out. {failure.message}")
    if failures > budget.retries:
        return Stop(StopReason.PROVIDER_UNAVAILABLE, failure.message)
    if failure.retry_after and failure.retry_after >= run.seconds_left:
        asked = f"The provider asks for a wait of {failure.retry_after:,.0f} s, which is past the working time."
        return Stop(StopReason.PROVIDER_UNAVAILABLE, f"{asked} {failure.message}")
    if run.seconds_left <= delay:
        return _used_up_by_provider(run, failure.message)
    return None


def _used_up_by_provider(run: Run, how: str = "") -> Stop:
    used = f"The provider used up the {run.agent.budget.seconds:g} s of working time."
    return Stop(StopReason.PROVIDER_UNAVAILABLE, f"{used} {how}".strip())


def _attempt(run: Run, exchange: Exchange, seconds: float) -> Attempt:
    failure = exchange.outcome if isinstance(exchange.outcome, Failure) else Failure("")
    usage = exchange.usage
    cost = run.agent.model.cost(usage)
    return Attempt(
        task=run.task,
        round_number=run.task.requests + 1,
        started_at=run.task.asking_since or timezone.now(),
        seconds=seconds,
        status=exchange.status,
        request_id=exchange.request_id,
        resolved_model=exchange.resolved_model,
        error=failure.message,
        possibly_billed=failure.possibly_billed,
        input_tokens=usage.input,
        cached_tokens=usage.cached_input,
        output_tokens=usage.output,
        reasoning_tokens=usage.reasoning,
        total_tokens=usage.total,
        cache_write_tokens=usage.cache_write,
        cost_text="" if cost is None else str(cost),
    )


def _store_draft(run: Run, draft: Draft) -> None:
    """Store the reply as far as it has streamed, for the task's page. If the task was taken away, end the request."""
    calls = [
        {"call_id": call.call_id, "name": call.name, "arguments": (call.arguments or "")[:_DRAFT_ARGUMENTS_LENGTH]}
        for call in draft.calls[: run.agent.budget.batch]
    ]
    shown = {"text": draft.text[:_DRAFT_TEXT_LENGTH], "calls": calls, "thinking": draft.thinking}
    try:
        run.save(durable=False, draft=jsontext.dumps(shown))
    except Released:
        run.lease.interrupt()
    release_connection()
