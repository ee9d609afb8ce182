"""Check the chain, the checkpoints against the chain, and the records against the entries."""

import json
import logging
from collections import defaultdict
from collections.abc import Generator, Iterator, Sequence
from contextlib import closing, contextmanager
from itertools import islice
from pathlib import Path

from cryptography.hazmat.primitives.asymmetric.ed25519 import Ed25519PublicKey
from django.db import Error as DatabaseError
from django.db import connection, transaction
from django.db.models import Exists, OuterRef

from loops.audit import checkpoints, ledger, people, records, rules, signing
from loops.audit.chain import Link, sha256
from loops.audit.models import Entry, Head, Verification
from loops.audit.signatures import SignedApprovals
from loops.models import Account, Decision, Operation, Revision, Task
from loops.models.db import writing

log = logging.getLogger(__name__)
MAX_PROBLEMS = 20  # More than one, so that an old fault does not hide a new one.
_TASKS_AT_ONCE = 200


def verify(checkpoint: Path | None = None, key: Ed25519PublicKey | None = None) -> Verification:
    """Verify everything, and store the result. A damaged database is reported as a problem, and never raises.

    `key` is the key that signed the checkpoint, if that is not this installation's.
    """
    run = _Run()
    problems = list(run.read_checkpoints(checkpoint, key))  # Before the snapshot, so that none is ahead of it.
    try:
        with _snapshot(), closing(run.problems()) as found:
            problems.extend(islice(found, MAX_PROBLEMS))
    except Exception as error:
        problems.append(f"{run.reading} cannot be read ({_cause(error)}).")
    printable = [problem if problem.isprintable() else ascii(problem)[1:-1] for problem in problems[:MAX_PROBLEMS]]
    result = Verification(
        length=run.length,
        anchored_to=run.anchored_to,
        with_checkpoint=run.with_checkpoint,
        problems=[problem[:500] for problem in printable],
    )
    try:
        with writing():
            result.save()
    except DatabaseError as error:
        log.warning("the result was not stored: %s", type(error).__name__)
    return result


def problems_of(task_id: str) -> list[str]:
    """Check one task against its entries. The chain is not followed, so this alone proves little."""
    with _snapshot():
        return _problems_of([task_id], {})


class _Run:
    def __init__(self) -> None:
        self.length = 0
        self.anchored_to: int | None = None
        self.with_checkpoint = False
        self.reading = "The log"  # What to name if the database gives something unreadable.
        # The checkpoints that the chain has yet to reach, by length. The flag says that the right key signed one.
        self._checkpoints: dict[int, list[tuple[Path, signing.Checkpoint, bool]]] = defaultdict(list)

    def read_checkpoints(self, given: Path | None, key: Ed25519PublicKey | None) -> Iterator[str]:
        """Read the given checkpoint and the scheduled ones, and yield a problem for each that is unusable.

        A scheduled one that was signed with another key can still show a problem, but it does not vouch for the log.
        """
        for path in filter(None, [given, *checkpoints.scheduled()]):
            try:
                key = key or checkpoints.signing_key().public_key()
                checkpoint, signer = signing.read_checkpoint(path, key if path is given else None)
                self._checkpoints[checkpoint.length].append((path, checkpoint, signer == signing.key_id(key)))
                if path is given:
                    self.with_checkpoint = True
            except (signing.Unverified, OSError) as error:
                yield str(error)

    def problems(self) -> Generator[str, None, None]:
        register = people.Register()
        yield from self._follow_chain(register)
        self.reading = "The accounts and tokens"
        yield from register.problems()
        yield from self._check_tasks()
        self.reading = "The operations"
        yield from _strays()
        self.reading = "The allowances"
        yield from ledger.problems()
        self.reading = "The rules"
        yield from rules.problems()

    def _follow_chain(self, register: people.Register) -> Iterator[str]:
        head = Head.objects.filter(pk=1).first()
        log_id = head.log_id if head else ""
        previous = log_id
        signed = SignedApprovals(log_id, from_the_start=True)
        yield from self._meet_checkpoints(log_id, previous)
        for *columns, digest in Entry.objects.order_by("number").values_list(*Link._fields, "digest").iterator():
            link = Link(*columns)
            self.reading = f"Entry {link.number}"
            if link.number != self.length + 1:
                yield f"Entry {self.length + 1} is missing: entry {link.number} stands in its place."
            elif sha256(link.line(previous)) != digest:
                yield f"Entry {link.number} does not match its digest: it was altered, moved or put in."
            try:
                yield from register.follow(link)
                if signed.is_concerned(link.operation, link.facts):
                    facts = json.loads(link.facts)
                    yield from signed.follow(link.number, link.time, link.kind, link.actor, link.operation, facts)
            except (ValueError, TypeError, KeyError, AttributeError) as error:  # One spoiled entry must hide no other.
                yield f"Entry {link.number} cannot be read ({_cause(error)})."
            self.length = link.number
            previous = digest
            self.reading = f"The log after entry {link.number}"
            yield from self._meet_checkpoints(log_id, previous)
        length, digest = (head.length, head.digest) if head else (0, "")
        if length > self.length:
            yield f"Entry {self.length + 1} is missing: the log should end at entry {length}."
        elif (length, digest) != (self.length, previous):
            yield f"Entry {min(length + 1, self.length)} is not where the log's head says that the log ends."
        for unmet in self._checkpoints.values():
            for path, checkpoint, _ in unmet:
                if checkpoint.log != log_id:
                    yield _of_another_log(path)
                else:
                    yield f"Entry {checkpoint.length} is missing, though {path} saw it: the log was rolled back."

    def _meet_checkpoints(self, log_id: str, digest: str) -> Iterator[str]:
        for path, checkpoint, vouches in self._checkpoints.pop(self.length, ()):
            if checkpoint.log != log_id:
                yield _of_another_log(path)
            elif checkpoint.head != digest:
                yield f"Entry {self.length} is not the one that {path} saw: the log was rewritten at or before it."
            elif vouches:
                self.anchored_to = self.length

    def _check_tasks(self) -> Iterator[str]:
        self.reading = "The tasks"
        accounts = Account.objects.in_bulk()
        ids = Task.objects.order_by("pk").values_list("pk", flat=True).iterator()
        while batch := list(islice(ids, _TASKS_AT_ONCE)):
            yield from _problems_of(batch, accounts)


def _of_another_log(path: Path) -> str:
    return f"{path} is a checkpoint of another log. If it was made here, the log was replaced."


def _problems_of(task_ids: Sequence[str], accounts: dict[int, Account]) -> list[str]:
    """Check a batch of tasks. If it cannot be read, check each task alone, so that one bad row hides no other fault."""
    try:
        if not all(isinstance(task_id, str) for task_id in task_ids):  # SQLite keeps anything in any column.
            raise TypeError
        return list(records.Batch(task_ids, accounts).problems())
    except Exception as error:
        if len(task_ids) == 1:
            return [f"Task {task_ids[0]} cannot be read ({_cause(error)})."]
        problems = [problem for task_id in task_ids for problem in _problems_of([task_id], accounts)]
        if not problems:
            raise
        return problems


def _strays() -> Iterator[str]:
    """Report the entries and rows that belong to no task, which no batch has seen."""
    no_task = ~Exists(Task.objects.filter(pk=OuterRef("task")))
    entries = Entry.objects.filter(no_task, kind__in=records.KINDS).order_by("number")
    for number, task_id in entries.values_list("number", "task")[:MAX_PROBLEMS]:
        yield f"Task {task_id}, of entry {number}, is missing."
    for pk in Operation.objects.filter(no_task).values_list("pk", flat=True)[:MAX_PROBLEMS]:
        yield f"Operation {pk} belongs to no task."
    no_operation = ~Exists(Operation.objects.filter(pk=OuterRef("operation")))
    for model in (Revision, Decision):
        for row_id in model.objects.filter(no_operation).values_list("pk", flat=True)[:MAX_PROBLEMS]:
            yield f"{model.__name__} row {row_id} belongs to no operation."


@contextmanager
def _snapshot() -> Iterator[None]:
    """Have every read in the block see the database at one moment, without making any writer wait."""
    if connection.vendor == "sqlite":
        with connection.cursor() as cursor:
            cursor.execute("BEGIN DEFERRED")  # Django's own transactions take the write lock.
        try:
            yield
        finally:
            connection.connection.rollback()
    else:
        with transaction.atomic(), connection.cursor() as cursor:
            cursor.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ READ ONLY")
            yield


def _cause(error: Exception) -> str:
    """Name an error's cause without content.

    A message can quote a row, so only what the database says of its schema or connection is passed on.
    """
    first_line = str(error).partition("\n")[0].partition(" with text ")[0]
    return first_line if isinstance(error, DatabaseError) else type(error).__name__
