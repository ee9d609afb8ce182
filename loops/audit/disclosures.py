"""The content that a bundle shows beside its entries: what was decided on, the notes, the amounts and the references.

Each text comes with its key, so that an auditor can check it against the digest in the entry. Nothing is shown that was
erased or holds a sensitive value.
"""

from collections import defaultdict
from collections.abc import Sequence

from loops import masks
from loops.audit import bundles, facts
from loops.audit.chain import canonical, keyed
from loops.audit.models import Entry
from loops.core.masking import Mask
from loops.models import Decision, Operation, Revision

# After these the notes say how policy was applied, or how a write that was accepted went on.
_MOVES_WITH_NOTES = ("operation.accept", "operation.succeed", "operation.fail")


@masks.as_stored()
def lines_for(entries: Sequence[Entry]) -> dict[int, str]:
    """Return the lines to add to a bundle, each under the number of the entry that it follows."""
    previews = _previews(entries)
    books = _books(entries)
    lines = {}
    for number in previews.keys() | books.keys():
        line = canonical(previews.get(number, {}) | books.get(number, {}))
        if len(line) < bundles.LONGEST_LINE:
            lines[number] = line
        elif number in books:
            lines[number] = canonical(books[number])
    return lines


def _books(entries: Sequence[Entry]) -> dict[int, dict[str, str]]:
    """Return the amounts and references to show, by the entry's number.

    An amount is shown where its revision was proposed or dispatched. A reference is shown wherever the logged digest is
    that of the operation's present reference.
    """
    with_digests = [entry for entry in entries if entry.said.get("amount_digest") or entry.said.get("reference_digest")]
    with masks.showing():
        operations = Operation.objects.select_related("task").in_bulk({entry.operation for entry in with_digests})
        sensitive = {pk for pk, operation in operations.items() if masks.hides(operation, "service_reference")}
    revisions = Revision.objects.filter(operation__in=operations).exclude(amount="")
    amounts = {
        (r.operation_id, str(r.revision)): r for r in revisions.only("operation", "revision", "amount", "currency")
    }
    found: dict[int, dict[str, str]] = defaultdict(dict)
    for entry in with_digests:
        if entry.operation not in operations:
            continue
        operation = operations[entry.operation]
        terms = amounts.get(_revision_key(entry))
        if terms and ("revised" in entry.said or entry.kind == "operation.dispatch"):
            key, _ = facts.amount(operation, terms)
            found[entry.number] |= {"amount": terms.amount, "currency": terms.currency, "amount_key": key}
        key, reference = facts.reference(operation)
        if operation.pk not in sensitive and keyed(key, reference) == entry.said.get("reference_digest"):
            found[entry.number] |= {"service_reference": reference, "reference_key": key}
    return found


def _previews(entries: Sequence[Entry]) -> dict[int, dict[str, str]]:
    """Return what was decided on and what was noted, by the entry's number."""
    with masks.showing():
        revisions = decided_on([entry for entry in entries if entry.kind in ("decision", *_MOVES_WITH_NOTES)])
        unmasked = {number: revision for number, revision in revisions.items() if not is_masked(revision)}
        own_masks = {revision.operation: masks.mask_of(revision.operation) for revision in unmasked.values()}
    noted = _notes_by_digest(own_masks)
    previews = {}
    for entry in entries:
        if entry.number not in unmasked:
            continue
        revision = unmasked[entry.number]
        notes = noted.get(str(entry.said.get("notes")), {})
        if entry.kind == "decision" or notes:
            key, text = facts.shown(revision.operation, revision)
            previews[entry.number] = {"key": key, "shown": text, **notes}
    return previews


def decided_on(entries: Sequence[Entry]) -> dict[int, Revision]:
    """Return the revision that each entry names, by the entry's number. Those of erased tasks are left out."""
    kept = Revision.objects.filter(operation__in={e.operation for e in entries}, operation__task__erased_at=None)
    revisions = {(r.operation_id, str(r.revision)): r for r in kept.select_related("operation__task")}
    keys = {entry.number: _revision_key(entry) for entry in entries}
    return {number: revisions[key] for number, key in keys.items() if key in revisions}


def _revision_key(entry: Entry) -> tuple[str, str]:
    """The revision's number is taken as text, because a spoiled entry may hold anything in its place."""
    return entry.operation, str(entry.said.get("revision"))


def is_masked(revision: Revision) -> bool:
    terms = ("summary", "arguments", "runs_with", "changes")
    return masks.hides(revision, *terms) or masks.hides(revision.operation.task, "context")


def _notes_by_digest(operations: dict[Operation, Mask]) -> dict[str, dict[str, str]]:
    """Return these operations' notes with their keys, by the digest under which each was logged.

    One key serves all of an operation's notes, and would let a reader guess at any of them. So if one note is
    sensitive, none is given.
    """
    written: dict[str, list[str]] = defaultdict(list)
    for operation_id, note in Decision.objects.filter(operation__in=operations).values_list("operation", "note"):
        if note:
            written[operation_id].append(note)
    reasons: dict[str, list[str]] = defaultdict(list)
    revisions = Revision.objects.filter(operation__in=operations)
    for operation_id, *texts in revisions.values_list("operation", "reason", "spend", "why_people"):
        reasons[operation_id] += texts
    found: dict[str, dict[str, str]] = {}
    for operation, mask in operations.items():
        own = (operation.reason, operation.late_result, operation.accepted_reference, operation.settlement)
        if any(mask.shown(text) != text for text in (*own, *written[operation.pk], *reasons[operation.pk])):
            continue
        pairs = [facts.notes(operation, note) for note in written[operation.pk]]
        if operation.accepted_at or operation.allowance:
            pairs.append(facts.progress_notes(operation))
        found |= {keyed(key, text): {"notes_key": key, "notes": text} for key, text in pairs}
    return found
