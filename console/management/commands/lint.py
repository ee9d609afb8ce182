import json
import sys
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand, CommandError

from console.management.folders import passed_over, transcript_files
from console.management.terminal import printable
from loops.transcripts import Finding, ProviderError, Transcript, UnreadableError, explain, lint, read, what_was_checked
from loops.transcripts.causes import RULES
from loops.transcripts.findings import shorten

Checked = Iterator[tuple[str, Transcript, list[Finding], ProviderError | None]]
# What `--ignore` takes for a recorded refusal. It is no rule, since the provider found it and lint did not.
PROVIDER_ERROR = "provider_error"


class Command(BaseCommand):
    help = (
        "Check transcript files. Exits with 0 if they are clean, 1 if one has an error or holds a provider's refusal, "
        "and 2 if one is unreadable."
    )
    requires_system_checks = []
    suppressed_base_arguments = {"--version", "--verbosity", "--settings", "--pythonpath", "--traceback"}

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("files", nargs="+", metavar="FILE", help="a transcript, a saved paste, or a folder of them")
        parser.add_argument(
            "--ignore", action="append", default=[], metavar="RULE", help="leave out this rule's findings; may repeat"
        )
        parser.add_argument("--json", action="store_true", help="print one JSON object for all the files")

    def handle(self, *args: Any, **options: Any) -> None:
        self.counts: Counter[str] = Counter()
        ignored = {rule.strip() for given in options["ignore"] for rule in given.split(",")}
        known = [*RULES, PROVIDER_ERROR]
        if unknown := ignored.difference(known):
            raise CommandError(
                printable(f"No rule is called {min(unknown)!r}. The rules: {', '.join(known)}."), returncode=2
            )
        checked = self.check_files(options["files"], ignored)
        try:
            if options["json"]:
                self.print_json(checked)
            else:
                self.print_report(checked)
        except BrokenPipeError:  # Piped into `head`, say.
            sys.exit(141)
        if self.counts["unreadable file"]:
            sys.exit(2)
        if self.counts["error"] or self.counts["refused"]:
            sys.exit(1)

    def check_files(self, names: list[str], ignored: set[str]) -> Checked:
        for name in self.files(names):
            try:
                with Path(name).open("rb") as file:
                    for transcript in read(file, keep_raw=False):
                        findings = lint(transcript)
                        error = explain(transcript, findings)
                        self.tally(findings, error, ignored)
                        shown = [finding for finding in findings if finding.rule not in ignored]
                        yield name, transcript, shown, error
            except (OSError, UnreadableError) as fault:
                self.unreadable(name, fault)

    def tally(self, findings: list[Finding], error: ProviderError | None, ignored: set[str]) -> None:
        for finding in findings:
            self.counts["ignored" if finding.rule in ignored else finding.severity] += 1
            if finding.rule == "unread_content":
                self.counts["unread"] += 1
        if error is None:
            return
        if not error.is_refusal:
            self.counts["failed"] += 1
        elif PROVIDER_ERROR in ignored or (error.finding and error.finding.rule in ignored):
            self.counts["ignored refusal"] += 1
        else:
            self.counts["refused"] += 1

    def files(self, names: list[str]) -> Iterator[str]:
        for name in names:
            try:
                paths, others = transcript_files(Path(name))
            except OSError as error:
                self.unreadable(name, error)
                continue
            if others:
                self.stderr.write(printable(passed_over(name, others)), style_func=str)
            if paths == [Path(name)]:
                yield name  # As it was typed.
            else:
                yield from map(str, paths)

    def unreadable(self, name: str, error: Exception) -> None:
        self.counts["unreadable file"] += 1
        self.stderr.write(printable(f"{name}: {getattr(error, 'strerror', None) or error}"))

    def print_json(self, checked: Checked) -> None:
        """Written in batches, so that no second copy of the results is ever held."""
        pieces = json_pieces(checked)
        while batch := "".join(islice(pieces, 100)):
            self.stdout.write(batch, ending="")

    def print_report(self, checked: Checked) -> None:
        checks: dict[str, None] = {}
        for name, transcript, findings, error in checked:
            self.counts["transcript"] += 1
            self.counts["call"] += len(transcript.calls)
            notes = transcript.notes
            if not findings:
                checks[what_was_checked(transcript)] = None
            if findings or notes or error:
                place = f", {transcript.place}" if transcript.place else ""
                heading = self.style.MIGRATE_LABEL(printable(f"{name}{place} ({transcript.format})"))
                said = [f"  {printable(shorten(note, 500))}" for note in notes]
                if error:
                    said.insert(0, self.describe_error(error))
                self.stdout.write("\n".join([heading, *said, *map(self.describe, findings), "\n"]))
        if self.counts["transcript"]:
            self.stdout.write(self.summary())
        if not (self.counts["error"] or self.counts["warning"]):
            for sentence in checks:
                self.stdout.write(sentence)

    def describe_error(self, error: ProviderError) -> str:
        lines = [f"  {self.style.ERROR('The provider answered with an error:')} {printable(shorten(error.words, 500))}"]
        if error.finding:
            lines.append(f"    It is about {where(error.finding)}: {printable(error.cause)}")
        else:
            lines.append(f"    {error.cause}")
        return "\n".join([*lines, f"    Mend: {printable(error.mend)}"])

    def describe(self, finding: Finding) -> str:
        paint = {"error": self.style.ERROR, "warning": self.style.WARNING}.get(finding.severity, str)
        lines = [
            f"  {where(finding).removeprefix('the ')}: {paint(finding.severity)} {finding.rule}",
            f"    {printable(finding.cause)}",
            f"    Mend: {finding.mend}",
        ]
        if finding.source:
            lines.append(f"    Source: {finding.source}")
        return "\n".join(lines)

    def summary(self) -> str:
        def count(noun: str, key: str = "") -> str:
            number = self.counts[key or noun]
            return f"{number:,} {noun}{'' if number == 1 else 's'}"

        kinds = [("error", "error"), ("warning", "warning"), ("note", "info"), ("unreadable file", "unreadable file")]
        found = ", ".join(count(noun, key) for noun, key in kinds if self.counts[key]) or "no findings"
        text = f"{count('transcript')}, {count('call')}: {found}."
        if self.counts["refused"]:
            text += f" The provider refused {count('request', 'refused')}."
        if self.counts["failed"]:
            text += f" Not judged by the provider, as in a rate limit or an outage: {count('request', 'failed')}."
        ignored = [("finding", "ignored"), ("refusal", "ignored refusal")]
        if left_out := ", ".join(count(noun, key) for noun, key in ignored if self.counts[key]):
            text += f" Ignored: {left_out}."
        if self.counts["unread"]:
            text += f" Not everything was read: unread_content in {count('place', 'unread')}."
        return text


def where(finding: Finding) -> str:
    return "the request" if finding.message_index is None else f"message {finding.message_index}"


def json_pieces(checked: Checked) -> Iterator[str]:
    """Yield the JSON report piece by piece, so that a large file's report is never held whole."""
    yield '{"transcripts": ['
    for number, (name, transcript, findings, error) in enumerate(checked):
        yield f'{"," if number else ""}\n{{"file": {json.dumps(name)}, "format": "{transcript.format}", "calls": ['
        for at, call in enumerate(transcript.calls):
            fields = {"call_id": call.call_id, "tool": call.tool, "result": call.result.text if call.result else None}
            yield (", " if at else "") + json.dumps(fields)
        yield '], "findings": ['
        for at, each in enumerate(findings):
            note: dict[str, Any] = {"rule": each.rule, "severity": each.severity, "message_index": each.message_index}
            note |= {"text": each.text, "refused": each.is_refused, "source": each.source}
            yield (", " if at else "") + json.dumps(note)
        notes = transcript.notes
        if error:
            notes = [f"The provider answered with an error: {error.words}", *notes]
        rest = {
            "notes": notes,
            "checked": what_was_checked(transcript),
            "provider_error": error_json(error) if error else None,
        }
        yield "], " + json.dumps(rest).removeprefix("{")
    yield "]}\n"


def error_json(error: ProviderError) -> dict[str, Any]:
    rule = error.finding.rule if error.finding else None
    named = {"message": error.words, "place": error.place, "message_index": error.message_index}
    return named | {"rule": rule, "refused": error.is_refusal, "text": f"{error.cause} {error.mend}"}
