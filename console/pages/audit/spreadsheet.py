"""Operations as CSV, one to a row."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from decimal import Decimal

from console.pages.audit import policy_wording
from console.templatetags._text import marked_plainly, spelled_out
from loops.audit import history
from loops.audit.chain import stamp
from loops.core import jsontext, money
from loops.models import Decision, Operation

# New columns go at the end, for whoever reads them by position.
_COLUMNS = (
    "operation,proposed_at,agent,team,tool,summary,arguments,requester,decisions,state,reason,flags,"
    "approved_at,dispatched_at,ended_at,task,reference,digest,erased_at,"
    "on_behalf_of,runs_with,needed,allowance,spend,why_people,escalated_to,notes,"
    "accepted_at,accepted_reference,overdue_at,settlement,acknowledged_at,"
    "amount,currency,service_reference,rules"
)
# A formula need not be at a cell's start: where the list separator is ";", cells are also cut there and at line ends.
_FORMULA = re.compile(r"""(?:^|(?<=[;\t\r\n]))(?=(?:[^\S\t\r\n]|["\ufeff\u200b])*+[=+\-@＝＋－＠])""")


def csv_lines(operations: Iterable[Operation]) -> Iterator[str]:
    yield header(_COLUMNS)
    for operation in operations:
        yield line(_cells(operation))


def header(columns: str) -> str:
    return f"\ufeff{columns}\r\n"  # Excel reads UTF-8 only after a byte order mark.


def line(cells: Iterable[object]) -> str:
    """Write one row. A Decimal stays a number that a spreadsheet can add up, even if it begins with a minus."""
    texts = (money.as_text(cell) if isinstance(cell, Decimal) else inert(str(cell or "")) for cell in cells)
    written = io.StringIO()
    csv.writer(written, quoting=csv.QUOTE_ALL).writerow(texts)
    return written.getvalue()


def books(operation: Operation) -> list[object]:
    amount = money.from_text(operation.amount) if operation.amount else ""
    return [amount, operation.currency, operation.service_reference]


def inert(text: str) -> str:
    """Make text safe for a cell: it cannot be taken for a formula, and nothing in it hides or reorders what is read."""
    return _FORMULA.sub("'", marked_plainly(jsontext.escape_unstorable(text)))


def _cells(operation: Operation) -> list[object]:
    """Return an operation's cells, in the order of `_COLUMNS`."""
    task = operation.task
    decisions = operation.decisions.all()
    notes = _notes(decisions)
    return [
        operation.pk,
        stamp(operation.created_at),
        task.agent,
        operation.team,
        operation.tool,
        operation.summary,
        spelled_out(operation.arguments),
        task.requester,
        " | ".join(map(_decision, decisions)),
        operation.state,
        operation.reason,
        " ".join(history.flags_of(operation)),
        stamp(operation.approved_at),
        stamp(operation.dispatched_at),
        stamp(operation.ended_at),
        task.pk,
        task.reference,
        operation.digest,
        stamp(task.erased_at),
        operation.on_behalf_of,
        spelled_out(operation.runs_with),
        policy_wording.needed(operation),
        operation.allowance,
        policy_wording.spend(operation),
        operation.why_people,
        policy_wording.escalated_to(operation.escalated_needs),
        # Notes are JSON, so that no note can pass for a second one by someone else.
        spelled_out(jsontext.dumps(notes)) if notes else "",
        stamp(operation.accepted_at),
        operation.accepted_reference,
        stamp(operation.overdue_at),
        spelled_out(operation.settlement),
        stamp(operation.acknowledged_at),
        *books(operation),
        operation.rules,
    ]


def _decision(decision: Decision) -> str:
    who = f" by {decision.account} ({decision.credential})" if decision.account else ""
    groups = f" in the groups {' '.join(decision.groups)}" if decision.groups else ""
    return f"{decision.get_verdict_display()}{who} at {stamp(decision.created_at)}{groups}"


def _notes(decisions: Iterable[Decision]) -> list[dict[str, str]]:
    return [{"by": str(d.account), "verdict": d.verdict, "text": d.note} for d in decisions if d.note]
