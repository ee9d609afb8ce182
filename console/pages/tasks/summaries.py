"""A conversation in one row of a list."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from loops import conversation
from loops.insight.models import Trouble
from loops.insight.stats.problems import TROUBLES
from loops.models import Task

ANSWERED = "answered"  # What people are shown in place of the status of a session that meets `is_answered`.


@dataclass(frozen=True)
class Summary:
    task: Task  # The conversation's lead.
    title: str
    status: str
    troubles: list[str]
    rounds: int
    calls: int
    metered: Task


def summaries_of(leads: Collection[Task]) -> list[Summary]:
    """Sum up the conversations for which these tasks stand, in a fixed number of queries."""
    conversations = conversation.of_each(leads)
    answered = conversation.answered_among(leads)
    troubles = defaultdict(set)
    for task_id, kind in Trouble.objects.filter(task__in=leads).values_list("task_id", "kind"):
        troubles[task_id].add(kind)
    summaries = []
    for lead in leads:
        whole = conversations[lead.pk]
        summaries.append(
            Summary(
                task=lead,
                title=_title(whole),
                status=ANSWERED if lead.pk in answered else lead.status,
                troubles=[words for kind, words in TROUBLES.items() if kind in troubles[lead.pk]],
                rounds=whole.fullest.requests,
                calls=max(task.calls for task in whole.tasks),  # To pair them, every call would have to be read.
                metered=whole.metered,
            )
        )
    return summaries


def titles_of(tasks: Collection[Task]) -> dict[str, str]:
    """Give the title of each task's conversation, by the task's id."""
    return {pk: _title(whole) for pk, whole in conversation.of_each(tasks).items()}


def _title(whole: conversation.Conversation) -> str:
    """A recording is titled with the customer's first words, where a session has only its name."""
    return "Erased task" if whole.lead.erased_at else whole.fullest.title or "Untitled"
