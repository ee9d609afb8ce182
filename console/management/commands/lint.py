import json
import sys
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator
from itertools import islice
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand

from console.management.terminal import printable
from loops.transcripts import Finding, Transcript, UnreadableError, lint, read

Checked = Iterator[tuple[str, Transcript, list[Finding]]]


class Command(BaseCommand):
    help = "Check transcript files. Exits with 0 if they are clean, 1 if errors were found, 2 if one is unreadable."
    requires_system_checks = []
    suppressed_base_arguments = {"--version", "--verbosity", "--settings", "--pythonpath", "--traceback"}

    def add_arguments(self, parser: ArgumentParser) -> None:
        parser.add_argument("files", nargs="+", metavar="FILE", help="a JSON or JSON Lines file")
        parser.add_argument("--json", action="store_true", help="print one JSON object for all the files")

    def handle(self, *args: Any, **options: Any) -> None:
        self.counts: Counter[str] = Counter()
        checked = self.check_files(options["files"])
        try:
            (self.print_json if options["json"] else self.print_report)(checked)
        except BrokenPipeError:  # Piped into `head`, say.
            sys.exit(141)
        if self.counts["unreadable file"]:
            sys.exit(2)
        if self.counts["error"]:
            sys.exit(1)

    def check_files(self, names: list[str]) -> Checked:
        for name in names:
            try:
                with Path(name).open("rb") as file:
                    for transcript in read(file, keep_raw=False):
                        findings = lint(transcript)
                        for finding in findings:
                            self.counts[finding.severity] += 1
                        yield name, transcript, findings
            except (OSError, UnreadableError) as error:
                self.counts["unreadable file"] += 1
                self.stderr.write(printable(f"{name}: {getattr(error, 'strerror', None) or error}"))

    def print_json(self, checked: Checked) -> None:
        """Written in batches, so that no second copy of the results is ever held."""
        pieces = json_pieces(checked)
        while batch := "".join(islice(pieces, 100)):
            self.stdout.write(batch, ending="")

    def print_report(self, checked: Checked) -> None:
        for name, transcript, findings in checked:
            self.counts["transcript"] += 1
            self.counts["call"] += len(transcript.calls)
            self.counts["other"] += sum(message.role == "other" for message in transcript.messages)
            if findings:
                place = f", {transcript.place}" if transcript.place else ""
                heading = self.style.MIGRATE_LABEL(printable(f"{name}{place} ({transcript.format})"))
                self.stdout.write("\n".join([heading, *map(self.describe, findings), "\n"]))
        if self.counts["transcript"]:
            self.stdout.write(self.summary())

    def describe(self, finding: Finding) -> str:
        paint = {"error": self.style.ERROR, "warning": self.style.WARNING}.get(finding.severity, str)
        where = "request" if finding.message_index is None else f"message {finding.message_index}"
        return (
            f"  {where}: {paint(finding.severity)} {finding.rule}\n"
            f"    {printable(finding.cause)}\n"
            f"    Mend: {finding.mend}"
        )

    def summary(self) -> str:
        def count(noun: str, key: str = "") -> str:
            number = self.counts[key or noun]
            return f"{number:,} {noun}{'' if number == 1 else 's'}"

        kinds = [("error", "error"), ("warning", "warning"), ("note", "info"), ("unreadable file", "unreadable file")]
        found = ", ".join(count(noun, key) for noun, key in kinds if self.counts[key]) or "no findings"
        text = f"{count('transcript')}, {count('call')}: {found}."
        if self.counts["other"]:
            text += f" Entries that are no known kind of message: {self.counts['other']:,}."
        return text


def json_pieces(checked: Checked) -> Iterator[str]:
    yield '{"transcripts": ['
    for number, (name, transcript, findings) in enumerate(checked):
        yield f'{"," if number else ""}\n{{"file": {json.dumps(name)}, "format": "{transcript.format}", "calls": ['
        for at, call in enumerate(transcript.calls):
            fields = {"call_id": call.call_id, "tool": call.tool, "result": call.result.text if call.result else None}
            yield (", " if at else "") + json.dumps(fields)
        yield '], "findings": ['
        for at, each in enumerate(findings):
            note = {"rule": each.rule, "severity": each.severity, "message_index": each.message_index}
            yield (", " if at else "") + json.dumps({**note, "text": each.text})
        yield "]}"
    yield "]}\n"
