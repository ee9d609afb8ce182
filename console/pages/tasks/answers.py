"""Mark the statements in a model's answer that nothing it was given supports."""

from collections.abc import Iterable

from django.db.models import Q, QuerySet, Sum
from django.db.models.functions import Length

from loops.models import Message, Round, Task, ToolResult
from loops.runner.loop import copies
from loops.transcripts.answer_check import unsupported

# Characters of source that opening a page may read, over all its answers. The rest are checked on demand.
EFFORT = 300_000
MOST_ROUNDS = 1000  # Past this round, even measuring the sources is too much.
Pieces = list[tuple[str, bool]]


class Sources:
    """What the model had been given before a round: results, people's messages and the system message."""

    def __init__(self, task: Task, before: int) -> None:
        self._system = task.setup.value.get("system", "") if task.setup else ""
        results, messages = Q(proposal__task=task), Q(task=task)
        if inherited := copies.inherited_rounds(task):
            results |= Q(proposal__task=task.parent_id, proposal__round__number__lte=inherited)
            messages |= Q(task=task.parent_id, after_round__lt=inherited)
        self._results = ToolResult.objects.filter(results, proposal__round__number__lt=before)
        self._messages = Message.objects.filter(messages, after_round__lt=before, waiting=False).exclude(role="other")

    def size(self) -> int:
        parts: tuple[QuerySet, ...] = (self._results, self._messages)
        return sum(part.aggregate(size=Sum(Length("text")))["size"] or 0 for part in parts)

    def load(self) -> list[tuple[int, str]]:
        """Return each text, after the number of the round that it followed."""
        results = self._results.values_list("proposal__round__number", "text")
        return [(0, self._system), *results, *self._messages.values_list("after_round", "text")]


def marked(answer: Round, sources: Iterable[tuple[int, str]]) -> Pieces:
    """Split the answer into pieces, each paired with whether it is unsupported."""
    text = answer.text or ""
    pieces: Pieces = []
    end = 0
    for start, stop in unsupported(text, (source for after, source in sources if after < answer.number)):
        pieces += [(text[end:start], False), (text[start:stop], True)]
        end = stop
    return [*pieces, (text[end:], False)]
