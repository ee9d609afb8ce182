"""A conversation in one row of a list."""

from collections import defaultdict
from collections.abc import Collection
from dataclasses import dataclass

from django.db.models import Min

from loops import conversation
from loops.conversation import Conversation
from loops.core.shortening import title_of
from loops.insight.models import Trouble
from loops.insight.stats.problems import TROUBLES
from loops.models import Message, Task
from loops.transcripts.own_words import own_words
from loops.transcripts.transcript import NO_WORDS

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
    titles = titles_for(conversations.values())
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
                title=titles[lead.pk],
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
    return titles_for(conversation.of_each(tasks).values())


def titles_for(conversations: Collection[Conversation]) -> dict[str, str]:
    """Title each conversation with the customer's first words. The keys are the ids of all their tasks.

    A session's stored title is its name, by which its caller knows it. That is shown only if no words were reported.
    """
    reported = _first_words([whole.fullest for whole in conversations if whole.fullest.is_session])
    titles = {}
    for whole in conversations:
        title = reported.get(whole.fullest.pk) or whole.fullest.title or "Untitled"
        for task in whole.tasks:
            titles[task.pk] = "Erased task" if whole.lead.erased_at else title
    return titles


def _first_words(sessions: list[Task]) -> dict[str, str]:
    """Give the beginning of the customer's first message in each session that has one, in one query at most."""
    written = Message.objects.filter(task__in=sessions, role="user").exclude(text=NO_WORDS)
    firsts = Message.objects.filter(pk__in=written.values("task").annotate(first=Min("pk")).values("first"))
    return {message.task_id: title_of(own_words(message.text)) for message in firsts}
