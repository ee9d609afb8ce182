"""Masked text is what a page or document gets, unless it asks for the other.

**Showing.** Inside `showing()`, every `ContentField` of every row gives masked text: `operation.summary`,
`message.text`, `result.text`. That is so throughout a GET request, in every template, and in the functions that write
an API document, a webhook or a notification. A page therefore does nothing to mask, and cannot forget to.

**Acting.** Everywhere else rows give the stored text: in workers, and in the actions that a POST calls. The rows
themselves always hold the real text, so one row can be acted on and then shown. To store content or to enter a tool or
a hook while showing is an error, so masked text cannot reach a tool or the model.

**Asking for the other.** Code that needs the real text while something is shown, to compare it or to check a digest,
runs under `as_stored()` or uses `values_list()`. It passes whatever it then shows through `mask_of(row)`.

**Whose mask.** Each task stores the secrets that were seen in it, as its text is stored. The mask that applies is that
of the whole conversation. If an agent has since declared another name, the task's text is read again for it.
"""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import replace
from typing import Any

from django.db.models import Exists, Model, OuterRef, Q, QuerySet

from loops import transcripts
from loops.conversation import conversations_of, tasks_of
from loops.core import jsontext
from loops.core.masking import DEFAULT, HIDDEN, Mask
from loops.core.results import from_the_tool
from loops.models import Message, Operation, Proposal, Revision, Round, Task, screen
from loops.models.db import writing
from loops.models.fields import ContentField
from loops.models.screen import as_stored as as_stored
from loops.models.tasks import RAN_ELSEWHERE
from loops.runner import agent_registry
from loops.tools.agent import AnyAgent
from loops.tools.tool import WriteTool

# The columns that say what a write will do.
_TERMS = frozenset({"arguments", "runs_with", "summary", "changes", "spend"})
_TOOL_ROLES = ("tool", "other")  # Messages that hold a result or a call, and not somebody's words.
_MOST_KEPT = 2000  # A download shows any number of tasks, and need not remember them all.


@contextmanager
def showing(revealing: Collection[Task] = ()) -> Iterator[None]:
    """Inside this block or decorated function, rows give masked text. Never put it on a generator.

    Only `loops.actions.reveal` names tasks to reveal.
    """
    present = screen.current.get()
    if revealing or not present:  # An inner block otherwise shares the masks that the outer one has built.
        present = _Screen(revealing)
    token = screen.current.set(present)
    try:
        yield
    finally:
        screen.current.reset(token)


def shown_pieces(pieces: Iterable[bytes]) -> Iterator[bytes]:
    """Pass on the pieces of a download, and make each of them while showing.

    A generator cannot use `showing()`, which would stay switched on for the caller between two pieces.
    """
    rest = iter(pieces)
    own = _Screen()
    while True:
        token = screen.current.set(own)
        try:
            piece = next(rest, None)
        finally:
            screen.current.reset(token)
        if piece is None:
            return
        yield piece


def hides(row: Model, *names: str) -> bool:
    """Whether a page would hide something in any of these columns of the row."""
    with showing():
        shown = [getattr(row, name) for name in names]
    with as_stored():
        return shown != [getattr(row, name) for name in names]


def mask_of(row: Model) -> Mask:
    """Return the mask for text that came from this row by another way than its attributes.

    For an operation, a revision or a write's proposal, it is the mask of the write's arguments and preview. Ask after
    reading the text, so that the mask knows every secret that the text can repeat.
    """
    present = screen.current.get()
    if isinstance(present, _Screen):
        return present.mask_of(row)
    return _Screen(rereads=True).mask_of(row)


@as_stored()
def build(tasks: Collection[Task]) -> dict[str, Mask]:
    """Build the mask of each task's conversation, by joining those of its tasks. The keys are the tasks' ids."""
    conversations = conversations_of(tasks)
    for task in tasks:
        if task.is_eval and task.parent and not task.erased_at:  # It reads its earlier rounds from there.
            conversations[task.pk] += tasks_of(task.parent)
    own = _own_masks({each.pk: each for members in conversations.values() for each in members}.values())
    masks = {}
    for task_id, (first, *others) in conversations.items():
        masks[task_id] = own[first.pk]
        for other in others:
            masks[task_id] |= own[other.pk]
    return masks


def behind() -> QuerySet[Task]:
    """Find the tasks whose stored masks lack a name that an agent now declares.

    They are masked all the same, but each page has to read all their text to do it, until `catch_up` has run.
    """
    lacking = Q(sensitive__contains='"incomplete": true')
    for agent in _hiding_agents():
        calls_its_tools = Exists(Proposal.objects.filter(task=OuterRef("pk"), tool__in=list(agent.tools)))
        is_concerned = Q(agent=agent.name) | Q(calls_its_tools, origin__in=RAN_ELSEWHERE)
        has_its_names = Q(*(("sensitive__contains", jsontext.dumps(name)) for name in agent.sensitive))
        lacking |= ~has_its_names & is_concerned
    return Task.objects.filter(lacking, erased_at=None)


def catch_up(task_ids: Collection[str]) -> None:
    """Store the masks of those of these tasks that are behind. One that changes meanwhile is left for next time."""
    tasks = list(Task.objects.filter(pk__in=task_ids, erased_at=None))
    own = _own_masks(tasks)
    for task in tasks:
        if own[task.pk] != task.stored_mask:
            unchanged = Task.objects.filter(pk=task.pk, updated_at=task.updated_at, sensitive=task.sensitive)
            with writing(durable=False):
                unchanged.filter(erased_at=None).update(sensitive=own[task.pk].dump())


def _own_masks(tasks: Collection[Task]) -> dict[str, Mask]:
    """Work out the mask of each task alone. It is the stored one, unless the task has yet to learn of a name."""
    masks = {task.pk: task.stored_mask for task in tasks}
    names = _present_names(tasks)
    lacking = {}
    for pk, mask in masks.items():
        if mask.is_incomplete or names[pk] - mask.fields:
            lacking[pk] = mask.learn(names[pk])
    if lacking:
        data, words = _texts_of(list(lacking))
        for pk, mask in lacking.items():
            masks[pk] = replace(mask.learn((), *data[pk]).hear(*words[pk]), is_incomplete=False)
    return masks


def widened(mask: Mask, agent_name: str, messages: Sequence[transcripts.Message], *, is_whole: bool) -> Mask:
    """Return a task's mask as it is once it has seen some messages of another program.

    `is_whole` says that the task has no earlier messages. If it has some, a new name makes the mask incomplete, because
    they were never searched for that name.
    """
    called = {call.tool for message in messages for call in message.calls}
    names = _names(agent_name, called)
    if names - mask.fields:
        mask = replace(mask.learn(names), is_incomplete=mask.is_incomplete or not is_whole)
    arguments = [call.arguments for message in messages for call in message.calls]
    results = [result.text for message in messages for result in message.results]
    return mask.learn((), *arguments, *results).hear(*[message.text for message in messages])


def _hiding_agents() -> list[AnyAgent]:
    return [agent for agent in agent_registry.agents().values() if agent.sensitive]


def _names(agent_name: str, called: Collection[str]) -> frozenset[str]:
    """Collect the sensitive names of a task's agent, and of any agent that has one of the `called` tools."""
    concerned = (a for a in _hiding_agents() if a.name == agent_name or not a.tools.keys().isdisjoint(called))
    return frozenset(name for agent in concerned for name in agent.sensitive)


def _present_names(tasks: Collection[Task]) -> dict[str, frozenset[str]]:
    """Collect the names that apply to each task today. The calls count only in a task that ran elsewhere."""
    hiding = _hiding_agents()
    every_name = {name for agent in hiding for name in agent.sensitive}
    unsure = [task.pk for task in tasks if task.ran_elsewhere and every_name - task.stored_mask.fields]
    called = defaultdict(set)
    if unsure:
        calls = Proposal.objects.filter(task__in=unsure, tool__in={tool for agent in hiding for tool in agent.tools})
        for task_id, tool in calls.values_list("task_id", "tool").distinct():
            called[task_id].add(tool)
    return {task.pk: frozenset() if task.erased_at else _names(task.agent, called[task.pk]) for task in tasks}


def _texts_of(task_ids: list[str]) -> tuple[dict[str, list[str | None]], dict[str, list[str | None]]]:
    """Read every text that may hold a secret, by task: first contexts and tools' data, then what was said."""
    data: dict[str, list[str | None]] = defaultdict(list)
    words: dict[str, list[str | None]] = defaultdict(list)
    messages = Message.objects.filter(task__in=task_ids)
    revisions = Revision.objects.filter(operation__task__in=task_ids)
    sources: list[tuple[dict[str, list[str | None]], Iterable[Any]]] = [
        (data, Task.objects.filter(pk__in=task_ids).values_list("pk", "context", "given_context")),
        (data, revisions.values_list("operation__task", "arguments", "runs_with")),
        (data, Operation.objects.filter(task__in=task_ids).values_list("task", "late_result", "settlement")),
        (data, messages.filter(role__in=_TOOL_ROLES).values_list("task", "text")),
        (words, messages.exclude(role__in=_TOOL_ROLES).values_list("task", "text")),
        (words, Round.objects.filter(task__in=task_ids).values_list("task", "text")),
    ]
    for found, rows in sources:
        for task_id, *texts in rows:
            found[task_id] += texts
    calls = Proposal.objects.filter(task__in=task_ids)
    for task_id, arguments, outcome, text in calls.values_list("task", "arguments", "result__outcome", "result__text"):
        data[task_id].append(arguments)
        if text:
            data[task_id].append(from_the_tool(outcome, text))
    return data, words


class _Conversation:
    """A task with its conversation's mask, and the texts that have been masked by it. Pages read a text many times."""

    def __init__(self, task: Task | None, mask: Mask) -> None:
        self.task = task
        self.mask = mask
        self.shown: dict[str, str] = {}
        self._write_masks: dict[tuple[Any, ...], Mask] = {}

    def mask_of(self, row: Model) -> Mask:
        is_write = isinstance(row, Operation | Revision) or (isinstance(row, Proposal) and row.kind == "write")
        if not (self.task and is_write):
            return self.mask
        # An unsaved row has no key, and an edit gives an operation other arguments under the same one.
        key = type(row), row.pk or id(row), vars(row).get("revision")
        if key not in self._write_masks:
            self._write_masks[key] = _for_write(self.mask, self.task, row)
        return self._write_masks[key]


class _Screen:
    """The masks of one page or document.

    Each row that is loaded is passed to `note`, and each content field that is read to `shown`. The first read builds
    the masks of all the tasks loaded so far at once, so that a list of tasks costs no query for each.
    """

    def __init__(self, revealed: Collection[Task] = (), *, rereads: bool = False) -> None:
        self._revealed_ids = {task.pk for task in revealed}
        self._rereads = rereads  # It has not seen the rows being read, so it cannot know that a task is up to date.
        self._unmasked = _Conversation(None, Mask())
        self._waiting: dict[str, Task] = {}  # The tasks that were loaded and have no mask yet.
        self._built: dict[str | None, _Conversation] = {}
        self._last_round: dict[str, int] = {}

    def note(self, row: Model) -> None:
        """Hear that a row was loaded. A task waits for its mask, and a newer round makes a built mask outdated."""
        loaded = row.__dict__
        if isinstance(row, Task):
            if "sensitive" in loaded and row.pk not in self._built:
                self._waiting[row.pk] = row
            return
        task_id, number = loaded.get("task_id", ""), loaded.get("number", 0)
        if number > self._last_round.get(task_id, 0):
            self._last_round[task_id] = number
            built = self._built.get(task_id)
            if built and built.task and self._is_outdated(built.task):
                del self._built[task_id]

    def shown(self, row: Model, field: ContentField, stored: str) -> str:
        """Mask the stored text of one field of a row."""
        conversation = self._built.get(row.__dict__.get("task_id")) or self._conversation_of(row)
        if field.has_own_keys:
            return conversation.mask.strings_in(stored)
        if field.name == "service_reference":
            with as_stored():  # As it would be in the tool's result, so that even the shortest is hidden.
                if isinstance(row, Operation) and conversation.mask.hides_field(row.reference_field, stored):
                    return HIDDEN
        shown = conversation.shown.get(stored)
        if shown is None:
            shown = conversation.mask.shown(stored)
            conversation.shown[stored] = shown
        if shown != stored and field.name in _TERMS:  # A write's own mask hides less, and never more.
            return conversation.mask_of(row).shown(stored)
        return shown

    def mask_of(self, row: Model) -> Mask:
        return self._conversation_of(row).mask_of(row)

    def _conversation_of(self, row: Model) -> _Conversation:
        while not (isinstance(row, Task) or hasattr(row, "task_id")):
            owner = _owner_of(row)
            if owner is None:
                return self._unmasked  # It is part of no conversation, as an agent's instructions are.
            row = owner
        task_id = row.pk if isinstance(row, Task) else row.__dict__["task_id"]
        if task_id in self._revealed_ids:
            return self._unmasked
        if task_id not in self._built:
            self._build(task_id, row)
        return self._built.get(task_id) or _Conversation(None, DEFAULT)

    def _is_outdated(self, task: Task) -> bool:
        """Whether a round was added since the task was read. It may repeat a secret that came with it."""
        return self._last_round.get(task.pk, 0) > task.requests

    @as_stored()
    def _build(self, task_id: str, row: Model) -> None:
        given = row if isinstance(row, Task) else row._state.fields_cache.get("task")
        task = self._waiting.pop(task_id, given)
        if task is None or self._rereads or self._is_outdated(task):
            task = Task.objects.filter(pk=task_id).first() or task
        tasks = [each for each in self._waiting.values() if not self._is_outdated(each)]
        if task:
            tasks.append(task)
        self._waiting = {}
        if len(self._built) > _MOST_KEPT:
            self._built, self._last_round = {}, {}
        masks = build(tasks)
        hidden = (each for each in tasks if each.pk not in self._revealed_ids)
        self._built |= {each.pk: _Conversation(each, masks[each.pk]) for each in hidden}


def _owner_of(row: Model) -> Model | None:
    """Find the row through which a row with no `task_id` belongs to a task."""
    for name in ("proposal", "operation", "round", "message", "case"):
        # An unsaved copy has its owner, and no id for it.
        if getattr(row, f"{name}_id", None) or row._state.fields_cache.get(name):
            return getattr(row, name)
    return None


@as_stored()
def _for_write(mask: Mask, task: Task, write: Any) -> Mask:
    """Narrow a conversation's mask for a write, which is an operation, one of its revisions, or its proposal."""
    agent = agent_registry.agents().get(task.agent)
    name = write.operation.tool if isinstance(write, Revision) else write.tool
    tool = agent.tools.get(name) if agent else None
    texts = (write.arguments, getattr(write, "runs_with", ""))
    subject = tool.subject if isinstance(tool, WriteTool) else None
    return mask.for_write(map(_decoded, filter(None, texts)), subject, str(getattr(write, "amount", None) or ""))


def _decoded(arguments: str) -> Any:
    try:
        return jsontext.loads(arguments)
    except (ValueError, ArithmeticError, RecursionError):  # A refused call's need not be JSON.
        return None
