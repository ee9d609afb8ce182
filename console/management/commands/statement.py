import argparse
import json
from datetime import date
from pathlib import Path
from typing import Any

from django.core.management import CommandError, CommandParser

from console.management import base
from loops.actions import statements
from loops.audit.statements.amounts import MARKS
from loops.audit.statements.checking import MEANINGS, Finding, Options, Report
from loops.audit.statements.table import MOST_BYTES
from loops.models import SYSTEM


class Command(base.Command):
    help = (
        "Check the writes against a service's statement, which is a CSV file. "
        "Exits with 0 if all matched, 1 if not, and 2 if it could not be checked."
    )

    def add_arguments(self, parser: CommandParser) -> None:
        add = parser.add_argument
        add("file", type=Path, metavar="FILE")
        add("--tool", action="append", required=True, help="a tool whose writes it lists; repeat it for more")
        add("--since", type=_day, required=True, metavar="DAY", help="the first day that it covers, in UTC")
        add("--until", type=_day, required=True, metavar="DAY", help="the last day that it covers")
        add("--id", required=True, metavar="COLUMN", help="the column of the service's references")
        add("--amount", required=True, metavar="COLUMN", help="the column of the amounts")
        add("--currency", default="", metavar="COLUMN", help="the column of the currencies' ISO 4217 codes")
        add("--only", type=_pair, action="append", default=[], metavar="COLUMN=VALUE", help="keep only such rows")
        add("--minor-units", action="store_true", help="the amounts are in cents, or the like")
        add("--decimal", choices=MARKS, metavar="MARK", help="the decimal mark, if the amounts leave it open")
        add("--json", action="store_true", help="print the counts and the exceptions as JSON")

    def execute(self, *args: Any, **options: Any) -> str | None:
        try:
            return super().execute(*args, **options)
        except CommandError as error:
            error.returncode = 2  # 1 says that something did not match.
            raise

    def handle(self, **given: Any) -> None:
        options = Options(
            tools=given["tool"],
            since=given["since"],
            until=given["until"],
            id_column=given["id"],
            amount_column=given["amount"],
            currency_column=given["currency"],
            only=given["only"],
            minor_units=given["minor_units"],
            decimal=given["decimal"] or "",
        )
        content = _read(given["file"])
        base.require_installation()
        report = statements.check(SYSTEM, content, options)
        if given["json"]:
            self._print_json(report)
        else:
            self._print_text(report)
        if report.exceptions:
            raise SystemExit(1)

    def _print_json(self, report: Report) -> None:
        exceptions = [{"verdict": e.verdict, "line": e.line, "operation": e.operation} for e in report.exceptions]
        self.stdout.write(json.dumps({"counts": report.counts, "exceptions": exceptions}))

    def _print_text(self, report: Report) -> None:
        for finding in report.exceptions:
            self.stdout.write(_in_words(finding))
        if report.exceptions:
            self.stdout.write("")
        self.stdout.write(
            f"Rows checked: {report.rows:,}. Left out by --only: {report.left_out:,}. "
            f"With no amount: {report.without_amount:,}."
        )
        for verdict, count in report.counts.items():
            if count:
                self.stdout.write(f"{verdict:<14}{count:>7,}  {MEANINGS[verdict]}")


def _in_words(finding: Finding) -> str:
    parts = [f"{finding.verdict:<12}"]
    if finding.line:
        parts += [f"line {finding.line}", f"{finding.amount:f} {_printable(finding.currency)}".strip()]
    parts.append(finding.operation or _printable(finding.id))
    return "  ".join(parts)


def _printable(cell: str) -> str:
    """A cell must not be able to steer the terminal."""
    return cell[:100] if cell.isprintable() else ascii(cell[:100])


def _read(path: Path) -> bytes:
    try:
        with path.open("rb") as file:
            return file.read(MOST_BYTES + 1)
    except OSError as error:
        raise CommandError(f"{path}: {error.strerror}.") from None


def _day(text: str) -> date:
    try:
        return date.fromisoformat(text)
    except ValueError:
        raise argparse.ArgumentTypeError(f"{text!r} is not a day such as 2026-03-31") from None


def _pair(text: str) -> tuple[str, str]:
    column, equals, value = text.partition("=")
    if not equals:
        raise argparse.ArgumentTypeError(f"{text!r} is not COLUMN=VALUE")
    return column, value
