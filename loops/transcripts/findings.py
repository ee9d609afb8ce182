"""One thing that lint found. `causes` has the words."""

from collections.abc import Iterator
from dataclasses import dataclass

from loops.transcripts.causes import CAUSES, RULES, Severity
from loops.transcripts.transcript import Call


@dataclass(frozen=True, slots=True)
class Finding:
    rule: str
    severity: Severity
    message_index: int | None  # None: about the whole request.
    cause: str
    mend: str
    call: Call | None = None  # Set where that call, or its paired result, is at fault.
    kind: str = ""  # Its key in `CAUSES`.
    subject: str = ""  # The call's id or the tool's name, by which a provider's error may refer to it.
    source: str = ""  # Where the provider's rule is written down, if it is one of the table's.

    @property
    def text(self) -> str:
        return f"{self.cause} {self.mend}"

    @property
    def is_refused(self) -> bool:
        return CAUSES[self.kind].is_refused


Findings = Iterator[Finding]


def finding(kind: str, index: int | None, call: Call | None = None, detail: str = "", subject: str = "") -> Finding:
    """Put the cause called `kind` into words, for the message at `index` or else for the whole request."""
    cause = CAUSES[kind]
    text = cause.text.format(call=describe(call) if call else "", detail=shorten(detail, 300))
    if call and not subject:
        subject = call.call_id or ""
    return Finding(cause.rule, RULES[cause.rule], index, text, cause.mend, call, kind, subject)


def describe(call: Call) -> str:
    name = f"the call to {shorten(call.tool)}" if call.tool else "a nameless call"
    return f"{name} ({shorten(call.call_id)})" if call.call_id else name


def shorten(text: str, limit: int = 80) -> str:
    """Cut a long text in the middle, since a schema error names its field first and its rule last."""
    return text if len(text) <= limit else f"{text[: limit // 2]}…{text[-limit // 2 :]}"
