"""Work out the digests of a task's transcript.

A transcript has two digests. The outline covers who spoke when, and which calls were made, and it outlives an erasure.
The content covers the words, and is keyed by the task's salt. A task that goes on only adds to its transcript, so each
of its logged ends can be checked against a prefix.
"""

import hashlib
import hmac
from collections import defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from itertools import chain
from typing import Any, NamedTuple

from django.db.models import Model

from loops.audit.chain import canonical, keyed, sha256, stamp
from loops.audit.facts import Facts, key_for
from loops.models import AgentSnapshot, Message, Proposal, Round, Task

# The columns of each row: first those of the outline, and then those of the content. None of these lists may change.
_TASK = ("agent", "team", "requester_id", "origin", "parent_id", "forked_after", "created_at")
_TASK_CONTENT = ("title", "reference", "url", "context")
_MESSAGE = ("after_round", "role", "author_id", "created_at"), ("text",)
_ROUND = (
    ("number", "finish_reason", "stop_reason", "created_at"),
    ("text", "reasoning", "message", "provider_calls", "detail"),
)
_CALL = (
    ("position", "kind", "result__outcome", "result__source", "result__created_at"),
    ("tool", "call_id", "alias", "arguments", "result__code", "result__text"),
)

# Columns that came after version 1, again the outline and then the content. Each counts only where it is not empty, so
# the digests of older transcripts stay as they were, and a value that is slipped into one of them is still noticed.
_ADDED: dict[type[Model], tuple[tuple[str, ...], tuple[str, ...]]] = {
    Task: ((), ("given_context",)),
    Message: (("on_behalf_of", "said_after", "aside"), ("attachments",)),
    Round: ((), ()),
    Proposal: (("gate__id", "gate__key", "gate__request_digest", "gate__on_behalf_of"), ()),
}


class Item(NamedTuple):
    """A message, or a round with its calls and their results."""

    order: tuple[int, int]  # The round's number, and then 0 for the round itself or the id of a message after it.
    outline: list[Any]
    content: list[Any]
    waiting: bool = False  # A message that has no place in the transcript yet.


def load(task_ids: Sequence[str]) -> dict[str, list[Item]]:
    """Load these tasks' transcripts in four queries. The ids must be consecutive in the database's order.

    Messages that are still waiting come last.
    """
    items: dict[str, list[Item]] = defaultdict(list)
    for task_id, (pk, waiting), outline, content in _rows(Message, task_ids, ["id", "waiting"], _MESSAGE):
        items[task_id].append(Item((outline[0], pk), ["message", *outline], content, waiting))
    calls = defaultdict(list)
    for task_id, (round_id,), outline, content in _rows(Proposal, task_ids, ["round_id"], _CALL):
        # A tool's name belongs to the outline only if the agent has that tool. Otherwise the model made it up.
        kind, tool = outline[1], content[0]
        calls[task_id, round_id].append(([*outline, tool if kind else ""], content))
    rounds = list(_rows(Round, task_ids, ["id", "setup_id"], _ROUND))
    used = AgentSnapshot.objects.filter(pk__in={setup_id for _, (_, setup_id), _, _ in rounds})
    setups = {pk: sha256(canonical(text)) for pk, text in used.values_list("pk", "text")}
    for task_id, (pk, setup_id), outline, content in rounds:
        made = sorted(calls.pop((task_id, pk), []), key=lambda call: call[0][0])  # By position.
        outline = [*outline, [call_outline for call_outline, _ in made]]
        content = [*content, setups.get(setup_id), [call_content for _, call_content in made]]
        items[task_id].append(Item((outline[0], 0), ["round", *outline], content))
    for task_id, round_id in calls:  # Calls that are in no round of their task count too.
        items[task_id].append(Item((0, 0), ["stray", round_id], []))
    return {task_id: sorted(items[task_id], key=lambda item: (item.waiting, item.order)) for task_id in task_ids}


def digests(task: Task, items: Sequence[Item], lengths: Iterable[int]) -> Iterator[Facts]:
    """Yield what is logged of the transcript at each of these lengths, which must be in rising order."""
    more_outline, more_content = _added(Task, vars(task))
    outline = hashlib.sha256(_line([task.pk, *(getattr(task, name) for name in _TASK), *more_outline]))
    key = key_for(task.salt, "transcript").encode()
    content = hmac.new(key, _line([*(getattr(task, name) for name in _TASK_CONTENT), *more_content]), "sha256")
    items = items[: length_of(items)]
    done = 0
    for length in lengths:
        for item in items[done:length]:
            outline.update(_line(item.outline))
            content.update(_line(item.content))
        done = length
        yield {"length": min(length, len(items)), "outline": outline.hexdigest(), "content": content.hexdigest()}


def length_of(items: Sequence[Item]) -> int:
    return sum(not item.waiting for item in items)


def of_undelivered(task: Task, items: Sequence[Item], length: int, count: int) -> Facts:
    """Return the facts of the `count` messages that were waiting when the transcript had this length.

    They are the next messages that the transcript gains, so they can always be found again. Their position is left out
    of the digest, since they had none yet.
    """
    if not count:
        return {}
    later = sorted((item for item in items[length:] if item.outline[0] == "message"), key=lambda item: item.order[1])
    said = [[item.outline[2:], item.content] for item in later[:count]]
    digest = keyed(key_for(task.salt, "undelivered"), canonical(said))
    return {"undelivered": len(said), "undelivered_content": digest}


def of_ending(task: Task) -> Facts:
    return {
        "status": str(task.status),
        "stop_reason": str(task.stop_reason),
        "ended_at": stamp(task.ended_at),
        "on_behalf_of": task.on_behalf_of,
        "acted_for": task.acted_for,
        "notes": keyed(key_for(task.salt, "ending"), canonical(task.detail)),
    }


def _rows(
    model: Any, task_ids: Sequence[str], keys: list[str], columns: tuple[Sequence[str], Sequence[str]]
) -> Iterator[tuple[str, Any, list[Any], list[Any]]]:
    """Yield each row's task id, the values of its `keys`, its outline and its content."""
    outline_columns, content_columns = columns
    rows = model.objects.filter(task__pk__range=(task_ids[0], task_ids[-1]))
    for row in rows.values("task_id", *keys, *chain(*columns, *_ADDED[model])):
        outline = [row[name] for name in outline_columns]
        content = [row[name] for name in content_columns]
        more_outline, more_content = _added(model, row)
        yield row["task_id"], [row[key] for key in keys], outline + more_outline, content + more_content


def _added(model: type[Model], row: Mapping[str, Any]) -> tuple[list[Any], list[Any]]:
    """Return what the columns that came after version 1 add to a row's outline and to its content."""
    outline_columns, content_columns = _ADDED[model]
    outline = [{name: row[name]} for name in outline_columns if row[name]]
    content = [{name: row[name]} for name in content_columns if row[name]]
    return outline, content


def _line(values: list[Any]) -> bytes:
    return f"{canonical(values)}\n".encode()
