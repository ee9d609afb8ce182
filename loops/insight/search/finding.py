"""Answer a query with a page of tasks and their snippets.

The index knows neither the order of words nor what has been masked since a task was indexed. So it only gives
candidates, and each is confirmed against its stored passages.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from itertools import islice

from django.db.models import Exists, OuterRef, QuerySet

from loops import masks
from loops.insight.models import Document
from loops.insight.search.documents import digest_of
from loops.insight.search.index import Lookup
from loops.insight.search.terms import Query, fold
from loops.models import Task

PAGE_SIZE = 20
MOST_CANDIDATES = 1000  # Tasks with a phrase's words that are read for one page.
_NEWEST = 2000
_SNIPPETS = 3
_BEFORE, _AFTER = 60, 140  # The characters of a snippet, on each side of the match's start.
_MATCHES_LOOKED_AT = 2000


@dataclass(frozen=True)
class Snippet:
    label: str
    pieces: list[tuple[str, bool]]  # Text, and whether to mark it.

    @property
    def round(self) -> int | None:
        found = re.match(r"Round (\d+)", self.label)
        return int(found[1]) if found else None

    @property
    def found(self) -> str:
        return next((text for text, is_marked in self.pieces if is_marked), "")


@dataclass(frozen=True)
class Hit:
    task: Task
    snippets: list[Snippet]


def search(tasks: QuerySet[Task], query: Query, before: int | None = None) -> tuple[list[Hit], int | None]:
    """A page of hits among `tasks`, the latest to change first, and the `before` of the next page."""
    hits: list[Hit] = []
    for looked_at, document in enumerate(_candidates(tasks, query, before, PAGE_SIZE + 1)):
        passages = _confirmed(document, query)
        if looked_at == MOST_CANDIDATES or (passages is not None and len(hits) == PAGE_SIZE):
            return hits, document.pk + 1
        if passages is not None:
            hits.append(Hit(document.task, _snippets(passages, query)))
    return hits, None


def task_ids(query: Query, most: int) -> list[str] | None:
    """The id of every task that the query finds. None if more than `most` have its words."""
    ids = []
    for looked_at, document in enumerate(_candidates(Task.objects.all(), query, None, most + 1)):
        if looked_at == most:
            return None
        if _confirmed(document, query) is not None:
            ids.append(document.task_id)
    return ids


def _candidates(tasks: QuerySet[Task], query: Query, before: int | None, at_once: int) -> Iterator[Document]:
    """The documents that the index gives for the query, newest first.

    It looks in ever older stretches of keys. A common word then fills its page from the first stretch, and a rare one
    has few entries in the rest.
    """
    lookup = Lookup(query)
    high = 2**62 if before is None else before
    keys = Document.objects.order_by("-pk").values_list("pk", flat=True)
    newest = list(keys.filter(pk__lt=high)[: _NEWEST + 1])
    keys = keys.filter(Exists(tasks.filter(pk=OuterRef("task_id"))))
    documents = Document.objects.select_related("task__requester").defer("terms").order_by("-pk")
    for step, low in enumerate(_ever_further_back(newest)):
        if step == 1 and not tasks.order_by()[_NEWEST:].exists():  # Narrow filters: start from their tasks.
            keys = keys.filter(task__in=tasks.values("pk"))
        wanted = at_once
        while found := list(keys.filter(lookup.between(low, high))[:wanted]):
            for start in range(0, len(found), PAGE_SIZE + 1):
                yield from documents.filter(pk__in=found[start : start + PAGE_SIZE + 1])
            if len(found) < wanted:
                break
            # The caller has passed some over, as happens with a phrase, so many more are fetched.
            high = found[-1]
            wanted = MOST_CANDIDATES
        high = low


def _ever_further_back(newest: list[int]) -> Iterator[int]:
    """The lowest key of each stretch to look in, down to 0. A word that was common last week fills its page early."""
    reach = newest[0] - newest[-1] if len(newest) > _NEWEST else None
    while reach and reach < newest[0]:
        yield newest[0] - reach
        reach *= 8
    yield 0


def _confirmed(document: Document, query: Query) -> str | None:
    """The document's passages if they really match the query, or else None."""
    mask, passages = masks.mask_of(document.task), document.passages or ""
    if document.mask_digest == digest_of(mask):
        return passages if query.phrases_are_in(passages) else None
    passages = mask.text(passages)  # The conversation hides more than when it was indexed.
    return passages if query.matches(passages) else None


def _snippets(passages: str, query: Query) -> list[Snippet]:
    """A few snippets: of the first place at which each word was found, and then of further places."""
    folded = fold(passages)
    firsts: dict[str, int] = {}
    others = []
    for found in islice(query.pattern.finditer(folded), _MATCHES_LOOKED_AT):
        if folded.rfind("\t", 0, found.start()) > folded.rfind("\n", 0, found.start()):  # It is not in a label.
            firsts.setdefault(found[0], found.start())
            others.append(found.start())
    shown: list[tuple[range, Snippet]] = []
    for at in [*firsts.values(), *others]:
        if len(shown) < _SNIPPETS and not any(at in span for span, _ in shown):
            shown.append(_snippet(passages, folded, at, query))
    return [snippet for _, snippet in sorted(shown, key=lambda each: each[0].start)]


def _snippet(passages: str, folded: str, at: int, query: Query) -> tuple[range, Snippet]:
    """The snippet around position `at`, within its line, and the range of the passages that it shows."""
    line = passages.rfind("\n", 0, at) + 1
    first = passages.index("\t", line) + 1
    start = max(first, at - _BEFORE)
    reach = passages[at : at + _AFTER + 1].partition("\n")[0]
    end = at + min(len(reach), _AFTER)
    pieces = [("…", False)] if start > first else []
    done = start
    for found in query.pattern.finditer(folded, start, end):
        pieces += [(passages[done : found.start()], False), (passages[found.start() : found.end()], True)]
        done = found.end()
    pieces.append((passages[done:end] + ("…" if len(reach) > _AFTER else ""), False))
    return range(start, end), Snippet(passages[line : first - 1], pieces)
