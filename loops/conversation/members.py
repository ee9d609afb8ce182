"""Which tasks make up one conversation, and which of them stands for it."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass
from operator import attrgetter
from typing import Any

from django.db.models import Case, Exists, F, OuterRef, Q, QuerySet, Subquery, When
from django.db.models.lookups import Exact

from loops.core.digests import digest
from loops.core.vocabulary import Status
from loops.models import Message, Proposal, Round, Task
from loops.models.rounds import CUT
from loops.models.tasks import RECORDINGS

# A conversation's tasks are ranked: the session, the proxy's recording, and then the traces'. The origins sort so.
_RANK = ("origin", "pk")


@dataclass(frozen=True)
class Conversation:
    """A conversation as people see it: in one row of a list, on one page, and once in each figure.

    It holds only the tasks of one team, so whoever may read one may read all. An agent that changes team in the middle
    of a conversation leaves one part to each team.
    """

    tasks: list[Task]  # By rank.

    @property
    def lead(self) -> Task:
        """The task that stands for it in lists and in the overview, and that gives it its status."""
        return self.tasks[0]

    @property
    def session(self) -> Task | None:
        return self.lead if self.lead.is_session else None

    @property
    def recording(self) -> Task | None:
        """The recording to go by. If there are two, they tell the same story, and the proxy's has the real requests."""
        return next((task for task in self.tasks if task.is_recording), None)

    @property
    def fullest(self) -> Task:
        """The task that holds the most of what the model was told and what it said."""
        return self.recording or self.lead

    @property
    def told_by(self) -> list[Task]:
        """The lead, and the fullest task if that is another. A second recording adds nothing to them."""
        return list(dict.fromkeys([self.lead, self.fullest]))

    @property
    def metered(self) -> Task:
        """The task whose tokens and cost count. Two recordings of the same requests must not be added up."""
        return max(self.tasks, key=lambda task: task.tokens)


def of(task: Task) -> Conversation:
    return of_each([task])[task.pk]


def of_each(tasks: Collection[Task]) -> dict[str, Conversation]:
    """Give each task's conversation, by the task's id, in one query at most."""
    linked = conversations_of(tasks)
    return {task.pk: Conversation([each for each in linked[task.pk] if each.team == task.team]) for task in tasks}


def tasks_of(task: Task) -> list[Task]:
    """List the conversation's tasks, with `task` itself among them. Its session comes first, if it has one.

    They may belong to different teams. To show one beside another, use `of`.
    """
    return conversations_of([task])[task.pk]


def conversations_of(tasks: Collection[Task]) -> dict[str, list[Task]]:
    """Give what `tasks_of` gives for each of these tasks, by its id, in one query at most."""
    members: dict[str | None, list[Task]] = defaultdict(list)
    if keys := set(filter(None, map(_key_of, tasks))):
        for each in Task.objects.filter(conversation_key__in=keys):
            members[each.conversation_key].append(each)
    conversations = {}
    for task in tasks:
        others = [each for each in members[_key_of(task)] if each.pk != task.pk]
        conversations[task.pk] = sorted([task, *others], key=attrgetter(*_RANK))
    return conversations


def recordings_of(task: Task) -> list[Task]:
    """List the conversation's recordings. There is at most one from the proxy and one from traces."""
    return [each for each in tasks_of(task) if each.is_recording]


def ids_of(tasks: Collection[Task]) -> dict[str, str]:
    """Give each task the opaque id of its conversation.

    It is made from the id of the task that came first, so it stays as others join, and says nothing of the name.
    """
    return {pk: f"cv_{digest(_first_id(members))[:24]}" for pk, members in conversations_of(tasks).items()}


def forget_names(tasks: Collection[Task]) -> None:
    """Keep these tasks' conversations together through their erasure, with no digest of a name to test a guess against.

    Whatever begins later under the same name is then another conversation.
    """
    named: dict[str, list[Task]] = defaultdict(list)
    for task in tasks:
        if task.conversation_key:
            named[task.conversation_key].append(task)
    for members in named.values():
        Task.objects.filter(pk__in=[task.pk for task in members]).update(conversation_key=_first_id(members))


def _first_id(members: list[Task]) -> str:
    return min(task.pk for task in members)


def _key_of(task: Task) -> str | None:
    """Give what joins a task to others. The promise's test replaces this, to show what would go wrong without it."""
    return task.conversation_key


# The same, for the database to work out over many tasks.


def is_lead() -> Q:
    """The condition that a task stands for its conversation."""
    # As a CASE, PostgreSQL does not take it for a rare condition, and still reads a page in the order of an index.
    return Q(Case(When(Exact(_lead_id(), F("id")), then=True), default=False))


def has_task(condition: Q) -> Q:
    """The condition that some task of a task's conversation meets `condition`. It is tried for one task at a time."""
    return condition | Q(Exists(_members().filter(condition)), conversation_key__isnull=False)


def leads_of(tasks: QuerySet[Task]) -> QuerySet[Task, Any]:
    """Select the ids of the tasks that stand for these tasks' conversations."""
    return tasks.values(lead_id=_lead_id())


def is_answered() -> Q:
    """The condition that a session has nothing left to do, because its agent has had the last word.

    The session stays open for the customer's next message all the same. The answer is the last round of a recording,
    or a message that the caller reported after its last call.
    """
    customer = Message.objects.filter(task=OuterRef("task"), role="user", aside="")
    recorded = Round.objects.filter(
        ~Exists(Proposal.objects.filter(round=OuterRef("pk"))),
        ~Exists(customer.filter(after_round__gte=OuterRef("number"))),
        ~Q(finish_reason=CUT),
        task__conversation_key=OuterRef("conversation_key"),
        task__team=OuterRef("team"),
        task__origin__in=RECORDINGS,
        number=F("task__requests"),
    )
    reported = Message.objects.filter(
        ~Exists(customer.filter(pk__gt=OuterRef("pk"))),
        task=OuterRef("pk"),
        role="assistant",
        after_round=OuterRef("requests"),
        said_after=None,
    )
    open_calls = Proposal.objects.filter(task=OuterRef("pk"), result=None)
    return Q(~Exists(open_calls), Exists(recorded) | Exists(reported), status=Status.AWAITING_CALLER)


def answered_among(tasks: Collection[Task]) -> set[str]:
    """Give the ids of those of these tasks that meet `is_answered`, in one query at most."""
    idle = [task.pk for task in tasks if task.status == Status.AWAITING_CALLER]
    return set(Task.objects.filter(is_answered(), pk__in=idle).values_list("pk", flat=True)) if idle else set()


def _lead_id() -> Case:
    first = _members().order_by(*_RANK).values("pk")[:1]
    return Case(When(conversation_key=None, then=F("id")), default=Subquery(first))


def _members() -> QuerySet[Task]:
    return Task.objects.filter(conversation_key=OuterRef("conversation_key"), team=OuterRef("team"))
