"""A task's rounds, for a terminal."""

from collections.abc import Iterator
from typing import Any

from django.conf import settings
from django.core.management.base import OutputWrapper

from console.management.terminal import printable
from console.pages.tasks.stop_reasons import explain
from loops import masks
from loops.core import jsontext
from loops.models import Task
from loops.models.transcript import operation_of, result_of

_WIDTH = 160
_WAITS = {
    "awaiting_approval": "Waiting for approval",
    "needs_reconciliation": "Waiting for someone to settle an unknown outcome",
    "queued": "Waiting",
}


class RoundPrinter:
    def __init__(self, out: OutputWrapper) -> None:
        self._out = out
        self._shown = 0

    def show_finished(self, task: dict[str, Any]) -> None:
        for round_ in task["rounds"][self._shown :]:
            if not all(call["result"] for call in round_["calls"]):
                break
            self._show(round_)

    def show_end(self, task: dict[str, Any]) -> None:
        for round_ in task["rounds"][self._shown :]:
            self._show(round_)
        if task["answer"] is not None:
            ending = f"The model's answer:\n{task['answer']}"
        elif why := _WAITS.get(task["status"]):
            ending = f"{why}. {task['detail'] or ''}".strip() + "\nTo go on, open it while 'countersign serve' runs."
        else:
            ending = f"Stopped: {task['stop_reason']}. {task['detail'] or ''}".strip()
            explained = explain(task["stop_reason"], task["detail"])
            if explained and explained.advice:
                ending += f"\nTry: {explained.advice}"
        self._out.write(printable(f"\n{ending}\n\n{settings.PUBLIC_URL}/tasks/{task['id']}/", keep="\n"))

    def _show(self, round_: dict[str, Any]) -> None:
        lines = [f"Round {round_['number']}: {round_['finish_reason']}"]
        for call in round_["calls"]:
            told = call["result"] or {}
            said = jsontext.dumps(told["data"]) if "data" in told else told.get("error", {}).get("message", "")
            verdict = " ".join(filter(None, [call["outcome"] or "not run yet", call["code"], said]))
            lines += [f"  {call['tool']} {call['arguments'] or ''}", f"    -> {verdict}"]
        for line in lines:
            text = printable(line)
            self._out.write(text if len(text) <= _WIDTH else f"{text[: _WIDTH - 3]}...")
        self._shown += 1


def tracebacks(task: Task) -> Iterator[str]:
    """What the task's tools and hooks raised, masked, each under the name of its call."""
    traces = [
        (f"Round {proposal.round.number}, {proposal.tool}", record.trace)
        for proposal in task.proposals.select_related("round", "result", "operation").order_by("pk")
        for record in (result_of(proposal), operation_of(proposal))
        if record
    ]
    for place, trace in dict.fromkeys([*traces, ("At the stop", task.trace)]):
        if trace:
            yield printable(masks.mask_of(task).text(f"{place}:\n{trace.rstrip()}"), keep="\n")
