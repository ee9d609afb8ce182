"""What every recording shares, whether requests or spans make it grow.

A recording never ends, so it has no `task.end` in the audit log. When it has been quiet for a minute, the log is given
a digest of its transcript instead: it is sealed. If it grows again, the log first says whether that digest still held.
"""

from collections.abc import Iterable, Sequence
from datetime import timedelta
from decimal import Decimal
from typing import Any

from django.db import connection, transaction
from django.db.models import Exists, OuterRef
from django.utils import timezone

from loops import transcripts
from loops.audit import log as audit
from loops.audit import transcripts as digests
from loops.audit.models import Entry
from loops.core.checks import NAME
from loops.core.shortening import title_of
from loops.core.vocabulary import Status
from loops.ingest.appender import Appender
from loops.ingest.bulk import Row, insert
from loops.ingest.models import Landmark, Recording
from loops.insight.models import Change
from loops.models import SYSTEM, Account, Origin, Proposal, Task
from loops.models.db import writing
from loops.models.plain_sql import update_where
from loops.models.tasks import RECORDINGS, session_identity
from loops.runner import agent_registry
from loops.runner import messages as new_messages
from loops.tools.agent import ExternalAgent
from loops.transcripts.own_words import first_words
from loops.transcripts.transcript import Request

QUIET = timedelta(minutes=1)
LONGEST_REQUEST = timedelta(hours=1)  # A request that has had no end for so long was lost with its process.
LONGEST_NAME = 200
_SEALED_AT_ONCE = 200
_COUNTERS = ("requests", "attempts", "calls", "tokens", "cost_text")
_GROWING = ("title", "sensitive", *_COUNTERS, "asking_since", "updated_at")

# What this process failed to record, by cause. It is not in the database, which is the likeliest cause.
failures = dict.fromkeys(("backlog", "storage_limit", "database", "error"), 0)


class RecordingAppender(Appender):
    """An appender that knows which tools the model was offered, and what its agent pays for tokens."""

    def __init__(self, task: Task, request: Request) -> None:
        super().__init__(task)
        self.offered = None if request.has_more_tools else request.tools
        self.requested_model = request.model

    def add_turn(self, turn: transcripts.Turn) -> None:
        """Give a photo that came alone a message too, so that it takes back approvals as any other message does."""
        if turn.is_wordless:
            self.add_message("user", turn.words, turn)
        super().add_turn(turn)

    def cost_of(self, turn: transcripts.Turn) -> Decimal | None:
        """Price a reply by the model that gave it. One from the proxy may also go by the name that was asked for."""
        agent = agent_registry.agents().get(self.task.agent)
        if not (isinstance(agent, ExternalAgent) and turn.usage):
            return None
        # A trace names one requested model, although its steps may have asked several.
        is_of_this_turn = self.task.origin == Origin.PROXY or not turn.model
        return agent.cost(turn.usage, turn.model, self.requested_model if is_of_this_turn else "")

    def kind_of(self, call: transcripts.Call) -> str:
        """Give a kind only to a call of a tool that was offered.

        The overview counts such calls by the tool's name, and erasure keeps that name. A name that the model made up is
        content, and must not be kept.
        """
        is_offered = self.offered is None or call.tool in self.offered or call.built_in
        return "outside" if is_offered and NAME.fullmatch(call.tool) else ""


def create(origin: Origin, account_id: int, agent: str, team: str, name: str, **more: Any) -> Task:
    """Store a new task with its `recording`. `name` is the conversation's, and may be empty."""
    task = Task(origin=origin, status=Status.RECORDED, requester_id=account_id, agent=agent, team=team, **more)
    task.recording = Recording()
    give_name(task, name)
    insert([Row(Task, vars(task))])
    insert([Row(Recording, vars(task.recording))])
    return task


def give_name(task: Task, name: str) -> None:
    """Name the conversation, which links it to the gate session of that name. The caller saves the task."""
    task.reference = name[:LONGEST_NAME]
    account = Account(pk=task.requester_id)
    task.conversation_key = session_identity(Origin.GATE, account, task.agent, name) if name else None


def title_for(messages: Iterable[transcripts.Message]) -> str:
    return title_of(first_words(messages))


def opened(task_id: str) -> Task | None:
    """The task with its `recording`, locked and ready to change. None if it was erased."""
    lock = " FOR NO KEY UPDATE" if connection.features.has_select_for_update else ""
    # This is plain SQL because every proxied request comes here twice, and the ORM is several times slower.
    tasks = list(Task.objects.raw(f"SELECT * FROM loops_task WHERE id = %s{lock}", [task_id]))
    found = list(Recording.objects.raw("SELECT * FROM ingest_recording WHERE task_id = %s", [task_id]))
    if not (tasks and found):
        return None
    tasks[0].recording = found[0]
    return tasks[0]


def unseal(task: Task) -> None:
    """Record in the audit log whether a sealed transcript is still as it was. Call it before changing one."""
    if task.recording.is_sealed:
        seal = Entry.objects.filter(task=task.pk, kind="recording.seal").order_by("number").last()
        intact = seal is not None and _digests(task).items() <= seal.said.items()
        audit.record("recording.reopen", SYSTEM, task=task.pk, intact=intact)
        task.recording.is_sealed = False


def save(task: Task, *, index: bool = True) -> None:
    """Store the counters and the `recording`, and tell the pages. With `index`, tell search and the overview too."""
    task.updated_at = timezone.now()
    update_where(Task, {"id": task.pk}, {name: getattr(task, name) for name in _GROWING})
    kept = {name: value for name, value in vars(task.recording).items() if name not in ("_state", "task_id")}
    update_where(Recording, {"task_id": task.pk}, kept)
    if index:
        # One change is enough. Otherwise the task would be indexed once for every request that has piled up.
        with connection.cursor() as cursor:
            cursor.execute("DELETE FROM insight_change WHERE task_id = %s", [task.pk])
        insert([Row(Change, {"task_id": task.pk})])
    if identity := task.conversation_key:
        # This waits for the commit, so that the recording and the session are never locked at once.
        transaction.on_commit(lambda: _tell_session(identity), robust=True)


def _tell_session(identity: str) -> None:
    """Let the linked gate session hear the customer's new messages, which may take approvals back.

    A session with no write open is left alone, and catches up when it next gets one.
    """
    open_writes = Proposal.objects.filter(task=OuterRef("pk"), kind="write", result=None)
    for session in Task.objects.filter(Exists(open_writes), identity=identity):
        new_messages.hear_recordings(session, patient=True)


def seal_quiet() -> None:
    """Give the audit log a digest of each recording that has been quiet, and has no request under way."""
    now = timezone.now()
    quiet = Recording.objects.filter(is_sealed=False, task__updated_at__lt=now - QUIET)
    quiet = quiet.exclude(task__asking_since__gt=now - LONGEST_REQUEST)
    while ids := list(quiet.values_list("pk", flat=True)[:_SEALED_AT_ONCE]):
        for task_id in ids:
            with writing():
                task = opened(task_id)
                if task is None or not quiet.filter(pk=task_id).update(is_sealed=True):
                    continue  # It was erased, or has grown, since it was listed.
                if task.asking_since:  # Its request was lost with its process.
                    Task.objects.filter(pk=task_id).update(asking_since=None, updated_at=now)
                    Change.objects.create(task=task)
                audit.record("recording.seal", SYSTEM, task=task_id, **_digests(task))


def forget(task_ids: Sequence[str]) -> None:
    """Delete the digests of these erased tasks. `traces.assembling.forget` sees to their spans."""
    Recording.objects.filter(task_id__in=task_ids).delete()
    Landmark.objects.filter(task_id__in=task_ids).delete()
    # Without its identity, the conversation's name can be used afresh.
    Task.objects.filter(pk__in=task_ids, origin__in=RECORDINGS).update(identity=None, asking_since=None)


def _digests(task: Task) -> dict[str, Any]:
    items = digests.load([task.pk])[task.pk]
    return next(digests.digests(task, items, [len(items)]))
