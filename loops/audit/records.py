"""Check tasks and their operations against the log.

The check runs in both directions: each row must have its entries, and each entry its row. A row's facts are worked out
again by the functions that logged them, and compared with the latest entry about it. That alone would miss a row that
was changed between two moves, since the second move logs what it finds. So an operation's entries must also follow from
one another.
"""

import json
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from itertools import pairwise
from typing import Any, NamedTuple

from loops.audit import erasure, facts, pictures, transcripts
from loops.audit.chain import stamp
from loops.audit.facts import Facts
from loops.audit.models import Entry
from loops.core import subjects
from loops.core.transitions import MOVES, Move
from loops.core.vocabulary import RETRYABLE_STOPS, State
from loops.models import Account, Decision, Operation, Revision, Task
from loops.policy.plainly_new import OBJECTIONS

_TRANSCRIPT_KINDS = ("task.end", "task.staff_message")
_SEAL_KINDS = ("recording.seal", "recording.reopen")
_MOVE_KINDS = tuple(f"operation.{move}" for move in ("propose", *Move))
_CHANGED_ONLY_BY = {"escalated": "operation.escalate", "self_approval": "operation.ask_again"}
_MOVES_WITH_RESULTS = ("operation.accept", "operation.succeed", "operation.fail", "operation.hear_late")
KINDS = ("decision", *_TRANSCRIPT_KINDS, *_SEAL_KINDS, "task.erase", "reference.erase", *_MOVE_KINDS)


class DecodedEntry(NamedTuple):
    """An entry whose facts have been decoded."""

    number: int
    kind: str
    actor: str
    credential: str
    operation: str
    facts: Facts


def differences(what: str, found: Facts, logged: Facts, number: int, erased: bool = False) -> Iterator[str]:
    """Yield a problem if the facts that were found are not those of entry `number`.

    After an erasure the salted digests cannot be worked out again, so they are passed over.
    """
    logged = facts.in_present_version(logged)
    wrong = [name for name in found if found[name] != logged.get(name) and not (erased and name in facts.SALTED)]
    if wrong:
        yield f"{what} differs from entry {number} in: {', '.join(wrong)}."


class Batch:
    """Tasks whose ids are consecutive, with all their rows and entries, read in a fixed number of queries."""

    def __init__(self, task_ids: Sequence[str], accounts: dict[int, Account]) -> None:
        self.accounts = accounts
        span = task_ids[0], task_ids[-1]  # Django prepares a range much faster than a list of ids.
        self.tasks = list(Task.objects.filter(pk__range=span).order_by("pk"))
        self.entries: dict[str, list[DecodedEntry]] = defaultdict(list)
        rows = Entry.objects.filter(task__range=span).values_list("task", *DecodedEntry._fields)
        for task_id, number, kind, actor, credential, operation_id, text in sorted(rows):
            if kind in KINDS:
                entry = DecodedEntry(number, kind, actor, credential, operation_id, json.loads(text))
                self.entries[task_id].append(entry)
        self.transcripts = transcripts.load(task_ids)
        self.operations = _grouped(Operation.objects.filter(task__pk__range=span), "task_id")
        self.revisions = _grouped(Revision.objects.filter(operation__task__pk__range=span), "operation_id")
        self.decisions = _grouped(Decision.objects.filter(operation__task__pk__range=span), "operation_id")

    def problems(self) -> Iterator[str]:
        erased = []
        for task in self.tasks:
            entries = self.entries[task.pk]
            erasures = [entry for entry in entries if entry.kind == "task.erase"]
            if erasures:
                erased.append(task.pk)
                found = {"erased_at": stamp(task.erased_at)}
                yield from differences(f"Task {task}", found, erasures[-1].facts, erasures[-1].number)
            elif task.erased_at:
                yield f"Task {task} is marked as erased, and the log has no erasure of it."
            yield from self._check_operations(task, entries, bool(erasures))
            yield from _check_objection(task, entries)
            ends = [entry for entry in entries if entry.kind in _TRANSCRIPT_KINDS]
            yield from _check_transcript(task, self.transcripts[task.pk], ends, bool(erasures))
            seals = [entry for entry in entries if entry.kind in _SEAL_KINDS]
            yield from _check_seals(task, self.transcripts[task.pk], seals, bool(erasures))
        if self.tasks:
            yield from pictures.problems([task.pk for task in self.tasks])
        if erased:
            for task_id, kind in erasure.leftovers(erased):
                yield f"Task {task_id} was erased, and content was put back in a row of the kind {kind}."

    def _check_operations(self, task: Task, entries: list[DecodedEntry], erased: bool) -> Iterator[str]:
        logged = _grouped((entry for entry in entries if entry.operation), "operation")
        for operation in self.operations[task.pk]:
            operation.task = task
            self._attach(task, "requester")
            own = logged.pop(operation.pk, [])
            moves = [entry for entry in own if entry.kind in _MOVE_KINDS]
            if not moves or moves[0].kind != "operation.propose":
                yield f"Operation {operation} is not in the log."
                continue
            revisions = {r.revision: self._attach(r, "editor") for r in self.revisions[operation.pk]}
            terms = {number: facts.of_terms(operation, revision) for number, revision in revisions.items()}
            decisions = [self._attach(decision, "account") for decision in self.decisions[operation.pk]]
            reference_erased = any(entry.kind == "reference.erase" for entry in own)
            yield from _check_operation(operation, moves, erased, reference_erased)
            yield from _check_sequence(operation, moves, reference_erased)
            yield from _check_revisions(operation, revisions, terms, moves, erased)
            yield from _check_decisions(operation, decisions, terms, [e for e in own if e.kind == "decision"], erased)
        for operation_id, own in logged.items():
            yield f"Operation {operation_id} of entry {own[0].number} is missing."

    def _attach(self, row: Any, relation: str) -> Any:
        """Give a row its account from those already loaded, to spare a query.

        A missing account raises when it is read.
        """
        if account := self.accounts.get(getattr(row, f"{relation}_id")):
            setattr(row, relation, account)
        return row


def _check_operation(
    operation: Operation, moves: list[DecodedEntry], erased: bool, reference_erased: bool
) -> Iterator[str]:
    """Compare the operation's row with its first entry and its last."""
    what = f"Operation {operation}"
    first, last = moves[0], moves[-1]
    yield from differences(what, facts.of_proposal(operation), first.facts, first.number)
    logged = _logged_at_first(moves) | last.facts
    # Whoever logged the last move may not have known yet that the tool had ended.
    logged["tool_ended"] = any(entry.facts["tool_ended"] for entry in moves)
    if reference_erased:
        logged["reference_digest"] = ""
    found = facts.of_terms(operation, operation) | facts.of_progress(operation) | {"tool_ended": operation.tool_ended}
    if last.facts.get("version", 1) < 3:
        logged |= {name: found[name] for name in facts.WORKED_OUT}
    yield from differences(what, found, logged, last.number, erased)
    if operation.logged_keys:
        refolded = subjects.refolded(operation.tool, operation.exact_request, operation.logged_keys.split()[0])
        if refolded != (operation.subject_key, operation.repeat_key):
            yield f"{what} has a subject that does not follow from the one in entry {last.number}."


def _logged_at_first(moves: list[DecodedEntry]) -> Facts:
    """Return the fact that entries of older versions logged only with the proposal."""
    return {"self_approval": moves[0].facts["self_approval"]}


def _check_sequence(operation: Operation, moves: list[DecodedEntry], reference_erased: bool) -> Iterator[str]:
    """Check that each move follows from the one before it, which shows a row that was changed between the two."""
    what = f"Operation {operation}"
    state = State.PENDING
    for entry in moves[1:]:
        led_to = MOVES[state].get(Move(entry.kind.partition(".")[2]))
        if (state, led_to) != (entry.facts.get("was", state), entry.facts["state"]):
            yield f"{what} was {state}, and then changed outside the log before entry {entry.number}."
        state = State(entry.facts["state"])
    for before, entry in pairwise(moves):
        was = _logged_at_first(moves) | facts.in_present_version(before.facts)
        for name, kind in _CHANGED_ONLY_BY.items():
            if entry.kind != kind and entry.facts.get(name, was[name]) != was[name]:
                yield f"{what} had {name} changed outside the log before entry {entry.number}."
        keeps_reference = entry.kind not in _MOVES_WITH_RESULTS and not reference_erased
        if keeps_reference and entry.facts.get("reference_digest", "") != was["reference_digest"]:
            yield f"{what} had its reference changed outside the log before entry {entry.number}."


def _check_revisions(
    operation: Operation,
    revisions: dict[int, Revision],
    terms: dict[int, Facts],
    moves: list[DecodedEntry],
    erased: bool,
) -> Iterator[str]:
    unlogged = set(revisions)
    for entry in moves:
        number = entry.facts["revision"]
        what = f"Revision {number} of operation {operation}"
        if number not in revisions:
            yield f"{what}, of entry {entry.number}, is missing."
            return
        yield from differences(what, terms[number], entry.facts, entry.number, erased)
        if "revised" in entry.facts:
            unlogged.discard(number)
            found = facts.of_revision(operation, revisions[number])
            yield from differences(what, found, entry.facts["revised"], entry.number, erased)
    for number in unlogged:
        yield f"Revision {number} of operation {operation} is not in the log."


def _check_decisions(
    operation: Operation, decisions: list[Decision], terms: dict[int, Facts], entries: list[DecodedEntry], erased: bool
) -> Iterator[str]:
    logged = {entry.facts["decision"]: entry for entry in entries}
    for decision in decisions:
        what = f"Decision {decision.pk} on operation {operation}"
        entry = logged.pop(decision.pk, None)
        if entry is None:
            yield f"{what} is not in the log."
            continue
        found = facts.of_decision(operation, decision)
        found |= {"account": facts.name_of(decision.account), "credential": decision.credential}
        found["preview"] = terms.get(decision.revision, {}).get("preview")
        said = entry.facts | {"account": entry.actor, "credential": entry.credential}
        yield from differences(what, found, said, entry.number, erased)
    for pk, entry in logged.items():
        yield f"Decision {pk} on operation {operation}, of entry {entry.number}, is missing."


def _check_objection(task: Task, entries: list[DecodedEntry]) -> Iterator[str]:
    """Check a task's record of an objection. Wiping it would let policy approve what a person has turned down."""
    acts = {entry.facts.get("verdict") or entry.facts.get("stop_reason") for entry in entries}
    allowed = {sentence for act, sentence in OBJECTIONS.items() if act in acts}
    if not allowed:
        allowed.add("")
    # A cancel is logged only with the task's end, which may be yet to come or have had another cause.
    allowed.add(OBJECTIONS["cancelled"])
    if task.objection not in allowed:
        yield f"Task {task} is wrong about whether a person has objected in it."


def _check_transcript(
    task: Task, items: list[transcripts.Item], ends: list[DecodedEntry], erased: bool
) -> Iterator[str]:
    """Check the transcript against each of `ends`: the entries for the task's ends, and for what staff added later."""
    if task.has_waiting_messages != any(item.waiting for item in items):
        yield f"Task {task} is wrong about whether any of its messages wait."
    endings = [entry for entry in ends if entry.kind == "task.end"]
    if not endings:
        if task.has_ended:
            yield f"Task {task} has ended, and its end is not in the log."
        return
    what = f"The transcript of task {task}"
    last = endings[-1]
    latest = ends[-1].facts
    for entry, found in zip(ends, transcripts.digests(task, items, [e.facts["length"] for e in ends]), strict=True):
        found |= transcripts.of_undelivered(task, items, entry.facts["length"], entry.facts.get("undelivered", 0))
        problems = list(differences(what, found, entry.facts, entry.number, erased))
        if problems:  # The later digests cover the same items, so they would only repeat this.
            yield from problems
            return
    grown = transcripts.length_of(items) > latest["length"]
    if not task.is_under_way:
        yield from differences(f"Task {task}", transcripts.of_ending(task), last.facts, last.number, erased)
        if grown or len(items) > latest["length"] + latest.get("undelivered", 0):
            yield f"{what} has grown since it ended, at entry {last.number}."
    elif erased or not (grown or last.facts["stop_reason"] in RETRYABLE_STOPS):
        yield f"Task {task} ended at entry {last.number}, and is under way though nobody continued it."


def _check_seals(task: Task, items: list[transcripts.Item], seals: list[DecodedEntry], erased: bool) -> Iterator[str]:
    """Check a recording against its last seal.

    A recording may change when it goes on, so earlier seals no longer fit it. Each was checked when the recording was
    reopened, and the entry for that says whether it was intact.
    """
    what = f"The recording {task}"
    for entry in seals:
        if entry.kind == "recording.reopen" and not entry.facts["intact"]:
            yield f"{what} had been altered since it was sealed, when it went on at entry {entry.number}."
    if seals and seals[-1].kind == "recording.seal":
        (found,) = transcripts.digests(task, items, [len(items)])
        yield from differences(what, found, seals[-1].facts, seals[-1].number, erased)


def _grouped(rows: Iterable[Any], key: str) -> dict[str, list[Any]]:
    groups = defaultdict(list)
    for row in rows:
        groups[getattr(row, key)].append(row)
    return groups
