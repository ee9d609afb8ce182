"""The history of the rules. The log holds each version's digest, and a table beside it holds the text."""

from collections.abc import Iterator

from loops.audit import log
from loops.audit.chain import sha256
from loops.audit.models import Entry, Head, RulesVersion
from loops.models import SYSTEM
from loops.models.db import writing


def record(text: str) -> None:
    """Log these rules, unless they are the last that were logged."""
    digest = sha256(text)
    with writing():
        Head.locked()
        last = Entry.objects.filter(kind="rules.change").last()
        if last is None or last.said.get("digest") != digest:
            RulesVersion.objects.get_or_create(digest=digest, defaults={"text": text})
            log.record("rules.change", SYSTEM, digest=digest)


def problems() -> Iterator[str]:
    """Each version's text must be the one that was logged, unless the log says that it was blanked."""
    blanked = {entry.said.get("digest") for entry in Entry.objects.filter(kind="rules.blank")}
    logged = {entry.said.get("digest"): entry.number for entry in Entry.objects.filter(kind="rules.change")}
    for version in RulesVersion.objects.iterator():
        number = logged.pop(version.digest, None)
        if number is None:
            yield f"The rules {version} are not in the log."
        elif version.digest in blanked and version.text:
            yield f"The rules of entry {number} were blanked, and text was put back."
        elif version.digest not in blanked and sha256(version.text) != version.digest:
            yield f"The text of the rules of entry {number} was altered."
    for number in logged.values():
        yield f"The rules of entry {number} are missing."
