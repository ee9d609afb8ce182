"""A task, and the agent as it was when the task ran."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import fields, replace
from decimal import Decimal
from functools import cached_property
from typing import Any, Self

from django.db import models
from django.db.models import Q
from django.utils import timezone

from loops.core import jsontext
from loops.core.budget import Budget
from loops.core.completion import ToolSpec
from loops.core.digests import digest
from loops.core.masking import DEFAULT, Mask
from loops.core.vocabulary import ENDED, UNDER_WAY, Status
from loops.models import screen
from loops.models.accounts import Account
from loops.models.db import writing
from loops.models.fields import ContentField, new_salt, new_task_id
from loops.models.lookups import folded
from loops.models.prepared import Prepared, given
from loops.models.task_locks import note_locked, require_locked
from loops.providers import Model
from loops.tools.agent import Agent, AnyAgent


class AgentSnapshot(models.Model):
    """An agent's instructions, tools, model settings and budget at one time, stored once under their digest."""

    digest = models.CharField(max_length=64, unique=True)
    text = ContentField()

    class Meta:
        db_table = "loops_setup"

    def __str__(self) -> str:
        return self.digest

    @cached_property
    def value(self) -> dict[str, Any]:
        return jsontext.loads(self.text)

    @property
    def budget(self) -> Budget:
        return Budget(**self.value["budget"])

    @property
    def specs(self) -> list[ToolSpec]:
        return [ToolSpec(tool["name"], tool["description"], tool["parameters"]) for tool in self.value["tools"]]

    @property
    def model(self) -> Model:
        """The model's settings as they were, for rebuilding a request as it was sent."""
        return Model(**self.value["model"] | {"timeout": float(self.value["model"]["timeout"])})

    @classmethod
    def of(cls, agent: AnyAgent) -> "AgentSnapshot":
        """Find or store the snapshot of this agent as it is now. An external agent's has only tools and a budget."""
        tools = [{**vars(tool.spec), "kind": tool.kind, "version": tool.version} for tool in agent.tools.values()]
        value: dict[str, Any] = {"tools": tools, "budget": vars(agent.budget)}
        if isinstance(agent, Agent):
            value |= {
                "system": agent.system_message,
                "model": {field.name: getattr(agent.model, field.name) for field in fields(Model)},
                "provider": agent.model.provider_label,
                "scripted": agent.model.scripted,
            }
        key = digest(value)
        snapshot = _SNAPSHOT.first(digest=key)
        if snapshot is None:
            snapshot, _ = cls.objects.get_or_create(digest=key, defaults={"text": jsontext.dumps(value)})
        return snapshot


_SNAPSHOT = Prepared(lambda: AgentSnapshot.objects.filter(digest=given(AgentSnapshot, "digest")))


class Origin(models.TextChoices):
    LIVE = "live"
    FORK = "fork"  # Writes are simulated, and reads reuse the parent's results.
    LIVE_FORK = "live_fork"  # Writes are simulated, and reads run.
    EVAL = "eval"  # A fork that an eval run made.
    LIVE_EVAL = "live_eval"
    IMPORT = "import"
    GATE = "gate"  # A session: an external agent's calls, one in each round.
    PROXY = "proxy"  # A recording, of the requests that passed through to a provider.
    TRACES = "traces"  # A recording, of OpenTelemetry spans.


EVALS = (Origin.EVAL, Origin.LIVE_EVAL)
RECORDINGS = (Origin.PROXY, Origin.TRACES)
RAN_ELSEWHERE = (Origin.IMPORT, *RECORDINGS)


def session_identity(origin: Origin, account: Account, agent: str, name: str) -> str:
    """The `identity` of the task that holds a named session. Erasure drops it, so the name can be used afresh."""
    return digest([origin.value, account.pk, agent, name])


def name_mark(name: str) -> str:
    """Write a name for `acted_for`: the same in any letter case, and never a part of another name's mark."""
    return f"\t{Account.normalize_username(name).casefold()}\n"


class TaskQuerySet(models.QuerySet["Task"]):
    def __iter__(self) -> Iterator[Any]:
        """Tell `task_locks` of the tasks that are read with `select_for_update`."""
        if self.query.select_for_update:
            for row in super().__iter__():
                if isinstance(row, Task):
                    note_locked(row.pk)
        return super().__iter__()

    def visible_to(self, account: Account) -> Self:
        return self.filter(account.visibility())

    def session(self, origin: Origin, account: Account, agent: str, name: str) -> "Task | None":
        return self.filter(identity=session_identity(origin, account, agent, name)).first()


class Task(models.Model):
    """One conversation of any kind. Its `origin` says whether we ran it, gated it, recorded, imported or forked it."""

    id = models.CharField(primary_key=True, max_length=32, default=new_task_id)
    agent = models.CharField(max_length=64)
    team = models.CharField(max_length=64, blank=True)
    requester = models.ForeignKey(Account, models.PROTECT, null=True, related_name="+", db_index=False)
    title = ContentField()
    reference = ContentField(blank=True)
    url = ContentField(blank=True)
    context = ContentField(default="{}")
    given_context = ContentField(blank=True)  # JSON: what the context hook made `context` from, if there was a hook.
    on_behalf_of = models.CharField(max_length=150, blank=True)  # Whom a service account last named.
    acted_for = models.TextField(blank=True)  # All whom it has named, each as `name_mark` gives it.
    sensitive = ContentField(blank=True)  # The secrets seen in this task. Read it as `stored_mask`.
    # The salt goes into every lasting digest of the content. Once it is erased, no guess can be tested against those.
    salt = models.CharField(max_length=64, default=new_salt)
    setup = models.ForeignKey(AgentSnapshot, models.PROTECT, null=True, related_name="+", db_index=False)
    origin = models.CharField(max_length=16, choices=Origin, default=Origin.LIVE)
    parent = models.ForeignKey("self", models.PROTECT, null=True, related_name="forks")
    forked_after = models.PositiveIntegerField(null=True)  # How many of the parent's rounds were copied.
    # Digests: of the account and its Idempotency-Key, a session or an imported transcript; and of the request's body.
    identity = models.CharField(max_length=64, null=True, unique=True)  # noqa: DJ001
    request_digest = models.CharField(max_length=64, blank=True)
    # The same for a named gate session and its recordings, and otherwise null. Only `loops.conversation` follows it.
    # It is the session's `identity`, whether or not the session has begun, and after an erasure the id of a task.
    conversation_key = models.CharField(max_length=64, null=True)  # noqa: DJ001

    status = models.CharField(max_length=24, default=Status.QUEUED)
    stop_reason = models.CharField(max_length=32, blank=True)
    stopping = models.CharField(max_length=32, blank=True)  # A stop that waits for a write's outcome.
    detail = ContentField(blank=True)  # Why it stopped, or why it waits.
    trace = ContentField(blank=True)  # For developers only.
    draft = ContentField(blank=True, has_own_keys=True)  # JSON: what a stream has brought so far.

    requests = models.PositiveIntegerField(default=0)
    attempts = models.PositiveIntegerField(default=0)
    calls = models.PositiveIntegerField(default=0)
    executions = models.PositiveIntegerField(default=0)
    tokens = models.PositiveBigIntegerField(default=0)
    cost_text = models.TextField(blank=True)  # SQLite would round a decimal column.
    # A turn is the work for one user message.
    turn_requests = models.PositiveIntegerField(default=0)
    turn_calls = models.PositiveIntegerField(default=0)
    turn_seconds = models.FloatField(default=0)
    failures = models.PositiveIntegerField(default=0)  # Failed attempts at the next completion.

    due_at = models.DateTimeField(null=True)  # When a worker should look. `loops.runner.tasks` explains these.
    holder = models.CharField(max_length=32, blank=True)  # The worker that has the lease.
    runs_on = models.CharField(max_length=32, blank=True)  # The one process that may take it, if any.
    lease_until = models.DateTimeField(null=True)
    crashes = models.PositiveIntegerField(default=0)  # Leases lost since the last progress.
    asking_since = models.DateTimeField(null=True)  # Set while a request to the model is under way.
    has_waiting_messages = models.BooleanField(default=False)  # So that a round needs no query to find out.
    has_missed_message = models.BooleanField(default=False)  # The latest message was refused for a limit.
    objection = models.CharField(max_length=100, blank=True)  # The latest thing that a person did against a write.
    objected_in_round = models.PositiveIntegerField(null=True)  # When that was. None once the customer has written.

    created_at = models.DateTimeField(default=timezone.now)
    updated_at = models.DateTimeField(default=timezone.now)  # Moves whenever the task's page would change.
    ended_at = models.DateTimeField(null=True)
    erased_at = models.DateTimeField(null=True)

    objects = TaskQuerySet.as_manager()
    _loaded_mask = "", DEFAULT

    class Meta:
        indexes = [
            models.Index(fields=["due_at"], name="task_due", condition=Q(due_at__isnull=False)),
            models.Index(fields=["lease_until"], name="task_leased", condition=Q(lease_until__isnull=False)),
            models.Index(fields=["status", "id"], name="task_by_status"),
            models.Index(fields=["stop_reason", "id"], name="task_by_stop_reason"),
            models.Index(fields=["origin", "id"], name="task_by_origin"),
            models.Index(fields=["agent", "id"], name="task_by_agent"),
            models.Index(fields=["requester", "id"], name="task_by_requester"),
            models.Index(fields=["reference"], name="task_by_reference"),
            models.Index(folded("reference"), name="task_by_typed_reference"),
            models.Index(
                fields=["conversation_key", "origin", "id"],
                name="task_by_conversation",
                condition=Q(conversation_key__isnull=False),
            ),
            models.Index(fields=["created_at"], name="task_by_start"),
            models.Index(fields=["ended_at"], name="task_by_end"),
        ]
        constraints = [
            models.CheckConstraint(name="task_status", condition=Q(status__in=[status.value for status in Status])),
            models.CheckConstraint(
                name="task_stop_reason_iff_ended",
                condition=Q(status__in=sorted(map(str, ENDED))) ^ Q(stop_reason=""),
            ),
            models.CheckConstraint(
                name="task_worked_on_only_under_way",
                condition=Q(status__in=sorted(map(str, UNDER_WAY))) | Q(holder="", due_at=None),
            ),
            models.CheckConstraint(
                name="task_imported_for_good", condition=Q(origin="import") ^ ~Q(status=Status.IMPORTED.value)
            ),
            models.CheckConstraint(
                name="task_recorded_for_good",
                condition=Q(origin__in=[each.value for each in RECORDINGS]) ^ ~Q(status=Status.RECORDED.value),
            ),
        ]

    def __str__(self) -> str:
        return self.id

    def save(self, **options: Any) -> None:
        is_new = self._state.adding
        super().save(**options)
        if is_new:  # Nobody else can see a new row before its commit, which is as good as a lock.
            note_locked(self.pk)

    @staticmethod
    @contextmanager
    def locked(task_id: str) -> Iterator["Task"]:
        """Open a transaction in which nobody else changes this task or its operations.

        Never lock two tasks in one transaction, since two that did so in opposite orders would deadlock.
        """
        with writing():
            task = _LOCKED.get(id=task_id)
            note_locked(task_id)
            yield task

    @classmethod
    def from_db(cls, *loaded: Any, **options: Any) -> Self:
        return screen.noted(super().from_db(*loaded, **options))

    @property
    def has_ended(self) -> bool:
        return self.status in ENDED

    @property
    def is_under_way(self) -> bool:
        return self.status in UNDER_WAY

    @property
    def is_fork(self) -> bool:
        return self.origin in (Origin.FORK, Origin.LIVE_FORK, *EVALS)

    @property
    def is_eval(self) -> bool:
        return self.origin in EVALS

    @property
    def reads_live(self) -> bool:
        """Whether this is a fork whose reads really run. Other forks' reads get recorded results."""
        return self.origin in (Origin.LIVE_FORK, Origin.LIVE_EVAL)

    @property
    def is_session(self) -> bool:
        return self.origin == Origin.GATE

    @property
    def session_name(self) -> str | None:
        """The caller's name for a gate session. One that an MCP client did not name has no reference either."""
        return self.title if self.is_session and self.reference else None

    @property
    def is_recording(self) -> bool:
        return self.origin in RECORDINGS

    @property
    def ran_elsewhere(self) -> bool:
        """Whether this is an import or a recording, of which we judged and ran nothing."""
        return self.origin in RAN_ELSEWHERE

    @property
    def cost(self) -> Decimal | None:
        return Decimal(self.cost_text) if self.cost_text else None

    @property
    @screen.as_stored()
    def stored_mask(self) -> Mask:
        """This task's own part of its conversation's mask. To hide something, ask `loops.masks`."""
        if self._loaded_mask[0] != self.sensitive:  # Loading a large mask takes a while.
            self._loaded_mask = self.sensitive, Mask.load(self.sensitive)
        return self._loaded_mask[1]

    def was_for(self, account: Account) -> bool:
        return name_mark(account.username) in self.acted_for

    def note_on_behalf_of(self, name: str) -> None:
        """Record the person for whom a service account is now acting. They become an author too."""
        require_locked(self.pk)
        if name and name != self.on_behalf_of:
            self.on_behalf_of = name
            self.save(update_fields=["on_behalf_of"])
            self.note_author(name)

    def note_author(self, name: str) -> None:
        """Record that someone whom a service account has named has had a hand in this task."""
        require_locked(self.pk)
        if name and name_mark(name) not in self.acted_for:
            self.acted_for += name_mark(name)
            self.save(update_fields=["acted_for"])

    def note_objection(self, what: str) -> None:
        """Record that a person acted against a write. From now on policy leaves this task's writes to people."""
        require_locked(self.pk)
        self.objection = what
        self.objected_in_round = self.requests
        self.save(update_fields=["objection", "objected_in_round"])

    def note_sensitive(
        self,
        data: Iterable[str | None] = (),
        names: Iterable[str] = (),
        *,
        said: Iterable[str | None] = (),
    ) -> None:
        """Learn the secrets in a tool's `data`, or in what was `said`. Call it in the transaction that stores the text.

        `names` are those that the agent declares now.
        """
        if self.sensitive:  # Whoever stored a message or a result meanwhile may have added to it.
            self.refresh_from_db(fields=["sensitive"])
        mask = self.stored_mask
        if not mask.fields.issuperset(names):
            mask = replace(mask.learn(names), is_incomplete=True)
        self.widen_mask(mask.learn((), *data).hear(*said))

    def widen_mask(self, mask: Mask) -> None:
        """Add the secrets of this mask to those that are stored."""
        require_locked(self.pk)
        if mask != self.stored_mask:
            self.refresh_from_db(fields=["sensitive"])
            self.sensitive = (self.stored_mask | mask).dump()
            self.save(update_fields=["sensitive"])


_LOCKED = Prepared(lambda: Task.objects.select_for_update(no_key=True).filter(pk=given(Task, "id")))
