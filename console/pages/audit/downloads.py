"""Files for the auditor to take away. The long ones are streamed."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from django.forms import Form
from django.http import HttpRequest, StreamingHttpResponse
from django.utils.http import content_disposition_header

from console.pages.audit import forms
from console.pages.guard import page
from console.templatetags._text import marked_plainly, spelled_out
from loops.actions import auditing
from loops.actions.errors import Invalid
from loops.audit import history
from loops.audit.chain import stamp
from loops.core.jsontext import escape_unstorable
from loops.models import Actor, Decision, Operation, Right

_COLUMNS = (
    "operation,proposed_at,agent,team,tool,summary,arguments,requester,decisions,state,reason,flags,"
    "approved_at,dispatched_at,ended_at,task,reference,digest,erased_at"
)
# Not only at a cell's start: where the list separator is ";", a spreadsheet cuts cells there and at line ends.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=(?:[^\S\t\r\n]|["\ufeff\u200b])*+[=+\-@＝＋－＠])""")
_LINES_AT_ONCE = 200


@page(Right.AUDIT)
def spreadsheet(request: HttpRequest, actor: Actor) -> StreamingHttpResponse:
    filters = _valid(forms.OperationFilters(request.GET))
    operations = auditing.export_operations(actor, **filters, exceptions=bool(request.GET.get("exceptions")))
    return download("operations.csv", "text/csv", _csv(operations))


@page(Right.AUDIT)
def bundle(request: HttpRequest, actor: Actor) -> StreamingHttpResponse:
    lines = auditing.export_bundle(actor, **_valid(forms.Period(request.GET)))
    return download("bundle.jsonl", "application/jsonl", lines)


@page(Right.AUDIT)
def checkpoint(request: HttpRequest, actor: Actor) -> StreamingHttpResponse:
    return download("checkpoint.json", "application/json", [auditing.checkpoint(actor)])


@page(Right.AUDIT)
def public_key(request: HttpRequest, actor: Actor) -> StreamingHttpResponse:
    return download("public-key.pem", "application/x-pem-file", [auditing.public_key(actor)])


def download(name: str, media_type: str, lines: Iterable[str]) -> StreamingHttpResponse:
    rest = iter(lines)
    pieces = iter(lambda: "".join(islice(rest, _LINES_AT_ONCE)), "")
    headers = {"Content-Disposition": content_disposition_header(True, f"countersign-{name}")}
    return StreamingHttpResponse(pieces, content_type=f"{media_type}; charset=utf-8", headers=headers)


def inert(text: str) -> str:
    """A cell that no spreadsheet will take for a formula, and in which nothing hides or reorders what is read."""
    return _FORMULA.sub("'", marked_plainly(escape_unstorable(text)))


def _valid(form: Form) -> dict[str, Any]:
    if not form.is_valid():
        raise Invalid(forms.first_error(form))
    return form.cleaned_data


def _csv(operations: Iterable[Operation]) -> Iterator[str]:
    yield f"\ufeff{_COLUMNS}\r\n"  # Excel reads UTF-8 only after a byte order mark.
    for operation in operations:
        line = io.StringIO()
        csv.writer(line, quoting=csv.QUOTE_ALL).writerow(inert(str(cell or "")) for cell in _cells(operation))
        yield line.getvalue()


def _cells(operation: Operation) -> list[object]:
    task, mask = operation.task, operation.task.mask
    return [
        *(operation.pk, stamp(operation.created_at), task.agent, operation.team, operation.tool),
        *(mask.text(operation.summary), spelled_out(mask.json(operation.arguments)), task.requester),
        " | ".join(map(_decision, operation.decisions.all())),
        *(operation.state, mask.text(operation.reason), " ".join(history.flags_of(operation))),
        *map(stamp, (operation.approved_at, operation.dispatched_at, operation.ended_at)),
        *(task.pk, mask.text(task.reference), operation.digest, stamp(task.erased_at)),
    ]


def _decision(decision: Decision) -> str:
    who = f" by {decision.account} ({decision.credential})" if decision.account else ""
    return f"{decision.get_verdict_display()}{who} at {stamp(decision.created_at)}"
