import json
import sys
from argparse import ArgumentParser
from collections import Counter
from collections.abc import Iterator
from pathlib import Path
from typing import Any

from django.core.management.base import BaseCommand

from loops.transcripts import Finding, Transcript, UnreadableError, lint, read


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
        if options["json"]:
            self.print_json(checked)
        else:
            self.print_report(checked)
        if self.counts["unreadable file"]:
            sys.exit(2)
        if self.counts["error"]:
            sys.exit(1)

    def check_files(self, names: list[str]) -> Iterator[tuple[str, Transcript, list[Finding]]]:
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
                self.stderr.write(self.printable(f"{name}: {getattr(error, 'strerror', None) or error}"))

    def print_json(self, checked: Iterator[tuple[str, Transcript, list[Finding]]]) -> None:
        """Written a piece at a time, so that no second copy of the results is ever held."""
        self.stdout.write('{"transcripts": [', ending="")
        for number, (name, transcript, findings) in enumerate(checked):
            head = f'{"," if number else ""}\n{{"file": {json.dumps(name)}, "format": "{transcript.format}", "calls": ['
            calls = [
                {"call_id": call.call_id, "tool": call.tool, "result": call.result.text if call.result else None}
                for call in transcript.calls
            ]
            notes = [
                {"rule": each.rule, "severity": each.severity, "message_index": each.message_index, "text": each.text}
                for each in findings
            ]
            self.print_members(head, calls)
            self.print_members('], "findings": [', notes)
            self.stdout.write("]}", ending="")
        self.stdout.write("]}")

    def print_members(self, head: str, members: list[Any], batch: int = 50) -> None:
        self.stdout.write(head + json.dumps(members[:batch])[1:-1], ending="")
        for start in range(batch, len(members), batch):
            self.stdout.write(", " + json.dumps(members[start : start + batch])[1:-1], ending="")

    def print_report(self, checked: Iterator[tuple[str, Transcript, list[Finding]]]) -> None:
        for name, transcript, findings in checked:
            self.counts["transcript"] += 1
            self.counts["call"] += len(transcript.calls)
            self.counts["other"] += sum(message.role == "other" for message in transcript.messages)
            if findings:
                place = f", {transcript.place}" if transcript.place else ""
                heading = self.style.MIGRATE_LABEL(self.printable(f"{name}{place} ({transcript.format})"))
                self.stdout.write("\n".join([heading, *map(self.describe, findings), "\n"]))
        if self.counts["transcript"]:
            self.stdout.write(self.summary())

    def describe(self, finding: Finding) -> str:
        paint = {"error": self.style.ERROR, "warning": self.style.WARNING}.get(finding.severity, str)
        where = "request" if finding.message_index is None else f"message {finding.message_index}"
        return (
            f"  {where}: {paint(finding.severity)} {finding.rule}\n"
            f"    {self.printable(finding.cause)}\n"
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
            text += f" Not checked, because they are not messages: {count('item', 'other')}."
        return text

    def printable(self, text: str) -> str:
        """Spell out what could steer the terminal, and what its encoding cannot hold."""
        if not text.isprintable():
            text = "".join(each if each.isprintable() else ascii(each)[1:-1] for each in text)
        encoding = getattr(self.stdout, "encoding", None) or "utf-8"
        return text.encode(encoding, "backslashreplace").decode(encoding)
