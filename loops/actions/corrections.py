"""Check what a developer typed as a case's correction, and put back the hidden values that they left alone."""

from typing import Any, NoReturn

from pydantic import ValidationError

from loops.actions.errors import Invalid
from loops.core import jsontext
from loops.core.masking import HIDDEN, Mask
from loops.evals.cases import CHECKS, Expected, Write


def checked(correction: dict[str, Any], shown: Expected, mask: Mask, known_tools: set[str]) -> dict[str, Any]:
    try:
        typed = Expected(**correction)
    except ValidationError as error:
        _refuse(str(error.errors()[0]["loc"][0]), f"{error.errors()[0]['msg']}.")
    for write in typed.writes:
        write.arguments = _restored(write, shown.writes, mask)
    for name in CHECKS:
        earlier = {mask.text(words): words for words in getattr(shown, name)}
        setattr(typed, name, [earlier.get(words, words) for words in getattr(typed, name)])
    named = {
        "writes": [w.tool for w in typed.writes],
        "must_call": typed.must_call,
        "must_not_call": typed.must_not_call,
    }
    for name, tools in named.items():
        # A misspelt tool is never called, so a check against it could never fail.
        if unknown := [tool for tool in tools if tool not in known_tools]:
            _refuse(name, f"No agent has a tool called {unknown[0][:80]!r}.")
    if both := set(typed.must_call) & set(typed.must_not_call):
        _refuse("must_not_call", f"{min(both)} is also among the tools that must be called.")
    values = typed.model_dump(include=set(correction))
    for name, value in values.items():
        if HIDDEN in jsontext.dumps(value):
            _refuse(name, f"It is not clear which hidden value {HIDDEN} stands for. Type the value in its place.")
    return values


def _restored(write: Write, earlier: list[Write], mask: Mask) -> dict[str, Any]:
    """Only where one earlier write can be meant: a guess could give this write another's secret."""
    alike = [each.arguments for each in earlier if each.tool == write.tool]
    meant = [each for each in alike if mask.value(each) == write.arguments] or alike
    return mask.restore(write.arguments, meant[0]) if len(meant) == 1 else write.arguments


def _refuse(name: str, problem: str) -> NoReturn:
    raise Invalid(problem, fields={name: problem})
