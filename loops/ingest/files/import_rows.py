"""A file's transcript as unsaved rows, with the file itself beside them."""

from loops import transcripts
from loops.core import jsontext
from loops.core.locations import without_located_pictures
from loops.ingest.appender import Appender, Rows
from loops.ingest.credentials import entry_without_credentials, text_without_credentials, without_credentials
from loops.insight.models import Import, RawEntries
from loops.models import Task

_RUN_BYTES = 200_000


def lay_out(task: Task, transcript: transcripts.Transcript, source: str, heaviest: int) -> list[Rows]:
    """Lay a transcript out as rows, in parts that are to be saved in order. This also sets the task's counters."""
    appender = _FileAppender(task, transcript, heaviest)
    appender.add_source(source)
    if transcript.request.instructions:
        appender.add_message("system", transcript.request.instructions)
    for turn in transcript.turns():
        appender.add_turn(turn)
    transcript.refusal = text_without_credentials(transcript.refusal)  # A provider may quote the key that it refused.
    findings = transcripts.lint(transcript)
    error = transcripts.explain(transcript, findings)
    if error:
        appender.add_provider_error(error, appender.entries)
    for finding in findings:
        appender.add_finding(finding, appender.entries)
    return appender.parts


class _FileAppender(Appender):
    def __init__(self, task: Task, transcript: transcripts.Transcript, heaviest: int) -> None:
        super().__init__(task, heaviest)
        self.transcript, self.entries = transcript, transcript.entries
        around = [without_credentials(transcript.envelope), transcript.request.tools]
        lines = jsontext.dumps_each([*around, *(entry_without_credentials(each.raw) for each in self.entries)])
        self.envelope, self.tools, *self.raw = map(without_located_pictures, lines)

    def raw_json(self, message: transcripts.Message) -> str:
        return self.raw[message.index]

    def add_source(self, source: str) -> None:
        """Add the rows that say where the task came from, and that keep the file's own entries."""
        transcript, request = self.transcript, self.transcript.request
        tools = self.tools if request.tools else ""
        has_times = any(message.at for message in transcript.messages) or any(
            call.result and call.result.at for call in transcript.calls
        )
        self.add(
            Import,
            len(tools) + len(self.envelope),
            tools=tools,
            envelope=self.envelope,
            format=transcript.format,
            source=source,
            model=request.model,
            notes=self.notes_of(transcript),
            has_times=has_times,
            checked=transcripts.what_was_checked(transcript),
        )
        first = size = 0
        for end, line in enumerate(self.raw, 1):
            size += len(line)
            if size > _RUN_BYTES or end == len(self.raw):
                self.add(RawEntries, size, first_index=first, lines="\n".join(self.raw[first:end]))
                first, size = end, 0
