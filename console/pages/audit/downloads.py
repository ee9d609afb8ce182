"""Files for the auditor to take away. The long ones are streamed."""

from collections.abc import Iterable, Iterator
from itertools import islice
from typing import Any

from django.forms import Form
from django.http import HttpRequest, QueryDict, StreamingHttpResponse
from django.utils.http import content_disposition_header

from console.pages.audit import forms
from console.pages.audit.spreadsheet import csv_lines
from console.pages.guard import page
from loops.actions import auditing
from loops.actions.errors import Invalid
from loops.models import Actor, Right

_LINES_AT_ONCE = 200


@page(Right.AUDIT)
def spreadsheet(request: HttpRequest, actor: Actor) -> StreamingHttpResponse:
    return operations_csv(actor, request.GET)


def operations_csv(actor: Actor, query: QueryDict) -> StreamingHttpResponse:
    filters = valid(forms.OperationFilters(query))
    operations = auditing.export_operations(actor, **filters, exceptions=bool(query.get("exceptions")))
    return download("operations.csv", "text/csv", csv_lines(operations))


@page(Right.AUDIT)
def bundle(request: HttpRequest, actor: Actor) -> StreamingHttpResponse:
    lines = auditing.export_bundle(actor, **valid(forms.Period(request.GET)))
    return download("bundle.jsonl", "application/jsonl", lines)


@page(Right.AUDIT)
def checkpoint(request: HttpRequest, actor: Actor) -> StreamingHttpResponse:
    return download("checkpoint.json", "application/json", [auditing.checkpoint(actor)])


@page(Right.AUDIT)
def public_key(request: HttpRequest, actor: Actor) -> StreamingHttpResponse:
    return download("public-key.pem", "application/x-pem-file", [auditing.public_key(actor)])


def download(name: str, media_type: str, lines: Iterable[str]) -> StreamingHttpResponse:
    """Stream these lines as a file to save, many lines to each piece."""

    def pieces() -> Iterator[str]:
        rest = iter(lines)
        while piece := "".join(islice(rest, _LINES_AT_ONCE)):
            yield piece

    headers = {"Content-Disposition": content_disposition_header(True, f"countersign-{name}")}
    return StreamingHttpResponse(pieces(), content_type=f"{media_type}; charset=utf-8", headers=headers)


def valid(form: Form) -> dict[str, Any]:
    """Return a form's cleaned data, or raise Invalid with its first error."""
    if not form.is_valid():
        raise Invalid(forms.first_error(form))
    return form.cleaned_data
