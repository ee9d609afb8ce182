"""The content that a bundle shows beside its entries: what was decided on, and what was noted. Nothing is shown
that was erased or holds a sensitive value."""

from collections import defaultdict
from collections.abc import Sequence

from loops.audit import bundles, facts
from loops.audit.chain import canonical, keyed
from loops.audit.models import Entry
from loops.models import Decision, Operation, Revision

# After these the notes say how policy was applied, or how a write that was accepted went on.
_TELLING_MOVES = ("operation.accept", "operation.succeed", "operation.fail")


def lines_for(entries: Sequence[Entry]) -> dict[int, str]:
    """By the number of the entry that each follows."""
    revisions = decided_on([entry for entry in entries if entry.kind in ("decision", *_TELLING_MOVES)])
    open_ = {number: revision for number, revision in revisions.items() if not is_masked(revision)}
    noted, lines = _notes_by_digest({revision.operation for revision in open_.values()}), {}
    for entry in (entry for entry in entries if entry.number in open_):
        revision = open_[entry.number]
        notes = noted.get(str(entry.said.get("notes")), {})
        if entry.kind == "decision" or notes:
            key, text = facts.shown(revision.operation, revision)
            if len(line := canonical({"key": key, "shown": text, **notes})) < bundles.LONGEST_LINE:
                lines[entry.number] = line
    return lines


def decided_on(entries: Sequence[Entry]) -> dict[int, Revision]:
    """By the entry's number, unless it was erased."""
    kept = Revision.objects.filter(operation__in={e.operation for e in entries}, operation__task__erased_at=None)
    revisions = {(r.operation_id, str(r.revision)): r for r in kept.select_related("operation__task")}
    keys = {entry.number: (entry.operation, str(entry.said.get("revision"))) for entry in entries}
    return {number: revisions[key] for number, key in keys.items() if key in revisions}


def is_masked(revision: Revision) -> bool:
    task = revision.operation.task
    mask, texts = task.mask, (revision.arguments, revision.runs_with, revision.changes, task.context)
    return mask.text(revision.summary) != revision.summary or any(mask.json(text) != text for text in texts)


def _notes_by_digest(operations: set[Operation]) -> dict[str, dict[str, str]]:
    """One key serves all of an operation's notes. So if one of them is sensitive, it is given for none."""
    written: dict[str, list[str]] = defaultdict(list)
    for operation_id, note in Decision.objects.filter(operation__in=operations).values_list("operation", "note"):
        written[operation_id] += filter(None, [note])
    reasons: dict[str, list[str]] = defaultdict(list)
    for operation_id, *texts in Revision.objects.filter(operation__in=operations).values_list(
        "operation", "reason", "spend", "why_people"
    ):
        reasons[operation_id] += texts
    found: dict[str, dict[str, str]] = {}
    for operation in operations:
        own = (operation.reason, operation.late_result, operation.accepted_reference, operation.settlement)
        mask = operation.task.mask
        if any(mask.json(text) != text for text in (*own, *written[operation.pk], *reasons[operation.pk])):
            continue
        pairs = [facts.notes(operation, note) for note in written[operation.pk]]
        pairs += [facts.progress_notes(operation)] if operation.accepted_at or operation.allowance else []
        found |= {keyed(key, text): {"notes_key": key, "notes": text} for key, text in pairs}
    return found
