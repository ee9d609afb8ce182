"""Give each row of a statement its verdict, and find the writes that have no row."""

import re
from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from datetime import UTC, date, datetime
from decimal import Decimal
from enum import StrEnum
from typing import NamedTuple

from loops.audit.statements import amounts, currencies
from loops.audit.statements.table import Table, Unreadable, folded
from loops.core import money
from loops.core.digests import EXACT
from loops.core.vocabulary import State
from loops.models import Operation

_OPERATION_ID = re.compile(r"op_[0-9a-z]{22}")
_MOST_COMPARED = 20


class Verdict(StrEnum):
    """A row gets the first that applies."""

    UNAPPROVED = "unapproved"
    DOUBLED = "doubled"
    CONTRADICTED = "contradicted"
    DIFFERENT = "different"
    MATCHED = "matched"
    MISSING = "missing"


_ORDER = list(Verdict)
MEANINGS = {
    Verdict.UNAPPROVED: "The row belongs to no operation of these tools.",
    Verdict.DOUBLED: "An earlier row belongs to the same operation.",
    Verdict.CONTRADICTED: "Its operation is not recorded as having happened or been accepted.",
    Verdict.DIFFERENT: "The amount or the currency does not agree, or the write has no amount.",
    Verdict.MATCHED: "The row agrees with its operation.",
    Verdict.MISSING: "The write was sent in the period and succeeded, and has no row.",
}


@dataclass(frozen=True)
class Options:
    tools: Sequence[str]
    since: date  # Days are UTC, and both are included.
    until: date
    id_column: str
    amount_column: str
    currency_column: str = ""
    only: Sequence[tuple[str, str]] = ()  # Columns and values. A row needs one of the values given for each column.
    minor_units: bool = False
    decimal: str = ""  # Empty: it is decided from the column.


class Row(NamedTuple):
    line: int
    id: str
    operation_ids: tuple[str, ...]  # Those that stand anywhere in it.
    digits: str
    currencies: tuple[str, ...]  # Each code or sign that it gives, in the currency's column or beside the amount.


class Write(NamedTuple):
    """As much of an operation as the check needs."""

    id: str
    service_reference: str
    state: str
    amount: str
    currency: str
    dispatched_at: datetime | None


class Finding(NamedTuple):
    """A row that did not match, or a write that has no row."""

    verdict: Verdict
    operation: str | None
    line: int | None = None
    id: str = ""  # The rest is what the statement says.
    amount: Decimal | None = None
    currency: str = ""


@dataclass
class Report:
    counts: dict[Verdict, int] = field(default_factory=lambda: dict.fromkeys(Verdict, 0))
    exceptions: list[Finding] = field(default_factory=list)
    left_out: int = 0  # By `only`.
    without_amount: int = 0

    @property
    def rows(self) -> int:
        return sum(self.counts.values()) - self.counts[Verdict.MISSING]

    def add(self, finding: Finding) -> None:
        self.counts[finding.verdict] += 1
        if finding.verdict != Verdict.MATCHED:
            self.exceptions.append(finding)


def check(content: bytes, options: Options) -> Report:
    """Compare a statement with the tools' operations, reading each once and changing nothing.

    Raise Unreadable if the file cannot be understood.
    """
    report = Report()
    rows = list(_read_rows(content, options, report))
    try:
        mark = amounts.decimal_mark(((row.line, row.digits) for row in rows), options.decimal)
    except amounts.Unclear as error:
        raise Unreadable(str(error)) from None
    writes = _Writes(rows, options)
    for row in rows:
        stated = amounts.value_of(row.digits, mark)
        assert stated is not None
        finding = _best_finding(row, stated, writes, options)
        report.add(finding)
        if finding.operation:
            writes.with_a_row.add(finding.operation)
    for operation_id in sorted(writes.expected - writes.with_a_row):
        report.add(Finding(Verdict.MISSING, operation_id))
    return report


def _best_finding(row: Row, stated: Decimal, writes: "_Writes", options: Options) -> Finding:
    """Judge a row against the write that fits it best.

    Among equal verdicts, a write with the row's amount is preferred, then one of the period, and then the oldest.
    """
    fits: dict[Finding, tuple[int, bool, bool]] = {}
    owners: Sequence[Write | None] = writes.owners_of(row) or [None]
    for write in owners:
        spelled, currency = _currency_of(row, write)
        amount = EXACT.scaleb(stated, -money.exponent(currency)) if options.minor_units else stated
        agrees = _agrees(write, amount, currency)
        verdict = _verdict(write, agrees, writes.with_a_row)
        finding = Finding(verdict, write.id if write else None, row.line, row.id, amount, spelled)
        fits[finding] = (_ORDER.index(verdict), agrees, finding.operation in writes.expected)
    return max(fits, key=lambda finding: fits[finding])


def _currency_of(row: Row, write: Write | None) -> tuple[str, str]:
    """Return the row's currency as the statement spells it, and as it is compared with this write.

    It is taken to be the write's, unless one of the row's codes or signs cannot mean that.
    """
    first = row.currencies[0] if row.currencies else ""
    if write is None:
        return first, first
    for word in row.currencies:
        if not currencies.may_mean(word, write.currency):
            return word, word
    return first, write.currency


def _agrees(write: Write | None, amount: Decimal, currency: str) -> bool:
    if write is None or not write.amount:
        return False
    return money.from_text(write.amount).copy_abs() == amount and write.currency == currency


def _verdict(write: Write | None, agrees: bool, with_a_row: set[str]) -> Verdict:
    if write is None:
        return Verdict.UNAPPROVED
    if write.id in with_a_row:
        return Verdict.DOUBLED
    if write.state not in (State.SUCCEEDED, State.ACCEPTED):
        return Verdict.CONTRADICTED
    if not agrees:
        return Verdict.DIFFERENT
    return Verdict.MATCHED


def _read_rows(content: bytes, options: Options, report: Report) -> Iterator[Row]:
    columns = [options.id_column, options.amount_column]
    if options.currency_column:
        columns.append(options.currency_column)
    table = Table(content, [*columns, *(column for column, _ in options.only)])
    id_at, amount_at = table.position(options.id_column), table.position(options.amount_column)
    currency_at = table.position(options.currency_column) if options.currency_column else None
    kept_values = defaultdict(set)
    for column, value in options.only:
        kept_values[table.position(column)].add(folded(value))
    for line, cells in table.rows():
        if any(folded(cells[at]) not in values for at, values in kept_values.items()):
            report.left_out += 1
            continue
        if amounts.is_blank(cells[amount_at]):
            report.without_amount += 1
            continue
        figure = amounts.figure_in(cells[amount_at])
        if figure is None:
            cell = cells[amount_at][:60]
            raise Unreadable(f"Line {line} has {cell!r} under {options.amount_column!r}, which is not an amount.")
        named = figure.currencies
        if currency_at is not None and cells[currency_at]:
            named = (cells[currency_at].upper(), *named)
        operation_ids = tuple(_OPERATION_ID.findall(" ".join(cells).lower()))
        yield Row(line, cells[id_at], operation_ids, figure.digits, named)


class _Writes:
    """The tools' operations that the rows name, from any period, since the two systems' days differ."""

    def __init__(self, rows: list[Row], options: Options) -> None:
        self.expected: set[str] = set()  # Those that must have a row.
        self.with_a_row: set[str] = set()
        self._by_id: dict[str, Write] = {}
        self._by_reference: dict[str, list[Write]] = defaultdict(list)
        references = {row.id for row in rows if row.id}
        named = {operation_id for row in rows for operation_id in row.operation_ids}
        # Without an order, the database would decide which of two equal writes a row is given to.
        stored = Operation.objects.filter(tool__in=options.tools).order_by("pk").values_list(*Write._fields)
        for write in map(Write._make, stored.iterator()):
            if write.service_reference.strip() in references:
                self._by_reference[write.service_reference.strip()].append(write)
            if write.id in named:
                self._by_id[write.id] = write
            sent_on = write.dispatched_at.astimezone(UTC).date() if write.dispatched_at else None
            if write.state == State.SUCCEEDED and sent_on and options.since <= sent_on <= options.until:
                self.expected.add(write.id)

    def owners_of(self, row: Row) -> list[Write]:
        """Return the writes to which a row may belong.

        There are several only if the service gave them one reference.
        """
        named = [self._by_id[each] for each in row.operation_ids if each in self._by_id]
        sharing = self._by_reference.get(row.id)
        if not sharing:
            return named[:1]
        if exact := [write for write in named if write.service_reference.strip() == row.id]:
            return exact
        # A row is compared with only so many, so that the time stays linear even if all share one reference. Those
        # that already have a row are dropped from the list, to make room for the others.
        compared = sharing[-_MOST_COMPARED:]
        if len(sharing) > _MOST_COMPARED:
            sharing[-_MOST_COMPARED:] = [write for write in compared if write.id not in self.with_a_row] or compared[:1]
        return sharing[-_MOST_COMPARED:]
