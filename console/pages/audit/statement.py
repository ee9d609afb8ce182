"""Check an uploaded statement. The server keeps no file, so the browser sends it again for each step."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Any

from django import forms
from django.conf import settings
from django.http import HttpRequest, HttpResponse, QueryDict
from django.http.response import HttpResponseBase
from django.shortcuts import redirect, render
from django.utils import timezone

from console.pages.audit import frame, spreadsheet
from console.pages.audit.downloads import download
from console.pages.audit.forms import first_error
from console.pages.guard import is_htmx, page
from loops.actions import statements
from loops.actions.errors import Invalid
from loops.audit.statements.checking import MEANINGS, Finding, Options
from loops.audit.statements.table import MOST_BYTES, folded
from loops.core import money
from loops.demo import shop
from loops.models import Actor, Operation, Right

_MOST_SHOWN = 200
_AT_ONCE = 500
_COLUMNS = "verdict,line,id,statement_amount,statement_currency,operation,state,amount,currency,service_reference"
_LIKELY_NAMES = {
    "id": ("id", "refund_id", "reference"),
    "amount": ("amount",),
    "currency": ("currency",),
    "only_column": (),
}


class StatementForm(forms.Form):
    since = forms.DateField(label="From (UTC)", widget=forms.DateInput({"type": "date"}))
    until = forms.DateField(label="To (UTC)", widget=forms.DateInput({"type": "date"}))
    id = forms.CharField(label="Column of references")
    amount = forms.CharField(label="Column of amounts")
    currency = forms.CharField(label="Column of currencies", required=False)
    only_column = forms.CharField(label="Only rows whose", required=False)
    only_value = forms.CharField(label="is", required=False)
    decimal = forms.ChoiceField(
        label="Decimal mark", required=False, choices={"": "As the amounts show", ".": "Dot", ",": "Comma"}
    )
    minor_units = forms.BooleanField(label="Amounts are in cents, or the like", required=False)

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.has_columns = False
        self.fields["tool"] = forms.MultipleChoiceField(
            label="Tools whose writes it lists",
            choices={name: name for name in statements.known_writes()},
            widget=forms.CheckboxSelectMultiple,
        )

    def offer(self, columns: Sequence[str], *, preselect: bool) -> None:
        """Let the fields that name a column choose among these. `preselect` picks those that are called like them."""
        self.has_columns = True
        given = QueryDict(mutable=True)
        given.update(self.data)
        for name, likely in _LIKELY_NAMES.items():
            self.fields[name].widget = forms.Select(choices=[("", "—"), *zip(columns, columns, strict=True)])
            if preselect and given.get(name) not in columns:
                given[name] = next((column for column in columns if folded(column) in likely), "")
        self.data = given

    def options(self) -> Options:
        given = self.cleaned_data
        return Options(
            tools=given["tool"],
            since=given["since"],
            until=given["until"],
            id_column=given["id"],
            amount_column=given["amount"],
            currency_column=given["currency"],
            only=[(given["only_column"], given["only_value"])] if given["only_column"] else [],
            minor_units=given["minor_units"],
            decimal=given["decimal"],
        )


@dataclass(frozen=True)
class Listed:
    """An exception, with its operation if it has one."""

    finding: Finding
    operation: Operation | None

    @property
    def stated(self) -> str:
        amount = self.finding.amount
        return "" if amount is None else money.in_words(amount, self.finding.currency).strip()


@page(Right.AUDIT, methods=("GET", "POST"))
def statement(request: HttpRequest, actor: Actor) -> HttpResponseBase:
    """A POST has a `step`: offer the file's `columns`, `check` it, or `export` the exceptions."""
    if request.method != "POST":
        today = timezone.now().date()
        initial = {"since": today.replace(day=1), "until": today, "tool": shop.PAYING_TOOLS if settings.DEMO else ()}
        return _answer(request, StatementForm(initial=initial))
    form = StatementForm(request.POST)
    step = request.POST.get("step", "check")
    try:
        upload = request.FILES.get("file")
        if upload is None:
            raise Invalid("Choose the statement's file.")
        content = upload.read(MOST_BYTES + 1)
        form.offer(statements.columns_of(actor, content), preselect=step == "columns")
        if step == "columns":
            return _answer(request, form)
        if not form.is_valid():
            raise Invalid(first_error(form))
        report = statements.check(actor, content, form.options())
    except Invalid as refusal:
        return _answer(request, form, problem=refusal.detail)
    if step == "export":
        return download("exceptions.csv", "text/csv", _csv_lines(report.exceptions))
    return _answer(
        request,
        form,
        report=report,
        options=form.options(),
        counts=[(verdict, count, MEANINGS[verdict]) for verdict, count in report.counts.items() if count],
        listed=list(_with_operations(report.exceptions[:_MOST_SHOWN])),
    )


@page(Right.AUDIT)
def demo_statement(request: HttpRequest, actor: Actor) -> HttpResponseBase:
    if not settings.DEMO:
        return redirect("audit_statement")
    return download("shop-statement.csv", "text/csv", [shop.statement()])


def _answer(request: HttpRequest, form: StatementForm, **shown: Any) -> HttpResponse:
    shown |= {"statement": form, "is_demo": settings.DEMO}
    if is_htmx(request):
        return render(request, "audit/statement_steps.html", shown)
    response = frame.tab(request, "statement", shown)
    response.status_code = 422 if "problem" in shown else 200
    return response


def _with_operations(findings: list[Finding]) -> Iterator[Listed]:
    for start in range(0, len(findings), _AT_ONCE):
        batch = findings[start : start + _AT_ONCE]
        ids = [finding.operation for finding in batch if finding.operation]
        operations = Operation.objects.select_related("task").in_bulk(ids)
        for finding in batch:
            yield Listed(finding, operations.get(finding.operation))


def _csv_lines(findings: list[Finding]) -> Iterator[str]:
    yield spreadsheet.header(_COLUMNS)
    for listed in _with_operations(findings):
        finding, operation = listed.finding, listed.operation
        # Where a row has an operation, its id cell may be a sensitive reference. The operation's own is masked.
        stated = [finding.verdict, finding.line, "" if operation else finding.id, finding.amount, finding.currency]
        recorded = [operation.pk, operation.state, *spreadsheet.books(operation)] if operation else [""] * 5
        yield spreadsheet.line([*stated, *recorded])
