"""Check what a developer typed as a case's correction, and put back the hidden values that they left alone."""

from collections.abc import Iterator
from typing import Any, NoReturn

from pydantic import ValidationError

from loops.actions.errors import Invalid
from loops.core import jsontext
from loops.core.masking import HIDDEN, Mask
from loops.evals.cases import CHECKS, Expected, Write
from loops.evals.meetable import unmeetable
from loops.models import Task
from loops.runner import agent_registry


def checked(correction: dict[str, Any], shown: Expected, mask: Mask, task: Task) -> dict[str, Any]:
    try:
        typed = Expected(**correction)
    except ValidationError as error:
        _refuse(str(error.errors()[0]["loc"][0]), f"{error.errors()[0]['msg']}.")
    for write in typed.writes:
        write.arguments = _restored(write, shown.writes, mask)
    for name in CHECKS:
        earlier = {mask.text(words): words for words in getattr(shown, name)}
        setattr(typed, name, [earlier.get(words, words) for words in getattr(typed, name)])
    values = typed.model_dump(include=set(correction))
    for name, value in values.items():
        if HIDDEN in jsontext.dumps(value):
            _refuse(name, f"It is not clear which hidden value {HIDDEN} stands for. Type the value in its place.")
    # Where the correction has no writes, the record's stand, and a check may still contradict them.
    if "writes" not in correction and any(write.tool in typed.must_not_call for write in shown.writes):
        _refuse("must_not_call", "One of these tools is also among the expected writes.")
    for name, problem in problems_with(typed, task):
        _refuse(name, mask.text(problem))
    return values


def problems_with(expected: Expected, task: Task) -> Iterator[tuple[str, str]]:
    """Yield each expectation that no agent served here could meet in a case of this task: its field, and why."""
    recorded = dict(task.proposals.values_list("tool", "kind"))
    return unmeetable(expected, agent_registry.agents().values(), recorded)


def _restored(write: Write, earlier: list[Write], mask: Mask) -> dict[str, Any]:
    """Return the write's arguments with their hidden values put back.

    That is done only where just one earlier write can be meant, since a guess could give this write another's secret.
    """
    alike = [each.arguments for each in earlier if each.tool == write.tool]
    unchanged = [each for each in alike if mask.value(each) == write.arguments]
    meant = unchanged if unchanged else alike
    return mask.restore(write.arguments, meant[0]) if len(meant) == 1 else write.arguments


def _refuse(name: str, problem: str) -> NoReturn:
    raise Invalid(problem, fields={name: problem})
