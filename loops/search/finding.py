"""Find tasks by their words."""

from dataclasses import dataclass

from django.db import connection
from django.db.models import BooleanField, Exists, OuterRef, Q, QuerySet
from django.db.models.expressions import RawSQL

from loops.core.digests import digest
from loops.insight.models import Document
from loops.models import Task
from loops.search.terms import Query, fold

PAGE_SIZE = 20
_SNIPPETS = 3
_BEFORE, _AFTER = 60, 140
_MATCHES_LOOKED_AT = 2000


@dataclass(frozen=True)
class Snippet:
    label: str
    pieces: list[tuple[str, bool]]  # Text, and whether to mark it.


@dataclass(frozen=True)
class Hit:
    task: Task
    snippets: list[Snippet]


def search(tasks: QuerySet[Task], query: Query, before: int | None = None) -> tuple[list[Hit], int | None]:
    """A page of hits among `tasks`, the latest to change first, and the `before` of the next page."""
    found = Document.objects.filter(_matching(query), Exists(tasks.filter(pk=OuterRef("task_id"))))
    if before is not None:
        found = found.filter(pk__lt=before)
    keys = list(found.order_by("-pk").values_list("pk", flat=True)[: PAGE_SIZE + 1])
    page = Document.objects.filter(pk__in=keys[:PAGE_SIZE]).select_related("task__requester").defer("terms")
    hits = [hit for document in page.order_by("-pk") if (hit := _hit(document, query))]
    return hits, keys[PAGE_SIZE - 1] if len(keys) > PAGE_SIZE else None


def _matching(query: Query) -> Q:
    if connection.vendor == "sqlite":
        words = [*(f'"{term}"' for term in query.exact), *(f'"{term}"*' for term in query.prefixes)]
        return Q(pk__in=RawSQL("SELECT rowid FROM insight_search WHERE insight_search MATCH %s", [" ".join(words)]))
    words = [*(f"'{term}'" for term in query.exact), *(f"'{term}':*" for term in query.prefixes)]
    return Q(RawSQL("vector @@ %s::tsquery", [" & ".join(words)], BooleanField()))


def _hit(document: Document, query: Query) -> Hit | None:
    task, passages = document.task, document.passages
    if document.mask_digest != digest(task.sensitive):  # The task went on, and hides more than when it was indexed.
        passages = task.mask.text(passages)
        if not query.matches(passages):
            return None
    return Hit(task, _snippets(passages, query))


def _snippets(passages: str, query: Query) -> list[Snippet]:
    """The first place for each word that was found, and then further places."""
    folded, firsts, others = fold(passages), dict[str, int](), []
    for found, _ in zip(query.pattern.finditer(folded), range(_MATCHES_LOOKED_AT), strict=False):
        if folded.rfind("\t", 0, found.start()) > folded.rfind("\n", 0, found.start()):  # It is not in a label.
            firsts.setdefault(found[0], found.start())
            others.append(found.start())
    shown: list[tuple[range, Snippet]] = []
    for at in [*firsts.values(), *others]:
        if len(shown) < _SNIPPETS and not any(at in span for span, _ in shown):
            shown.append(_snippet(passages, folded, at, query))
    return [snippet for _, snippet in sorted(shown, key=lambda each: each[0].start)]


def _snippet(passages: str, folded: str, at: int, query: Query) -> tuple[range, Snippet]:
    line = passages.rfind("\n", 0, at) + 1
    first = passages.index("\t", line) + 1
    start, reach = max(first, at - _BEFORE), passages[at : at + _AFTER + 1].partition("\n")[0]
    end = at + min(len(reach), _AFTER)
    pieces, done = [("…", False)] if start > first else [], start
    for found in query.pattern.finditer(folded, start, end):
        pieces += [(passages[done : found.start()], False), (passages[found.start() : found.end()], True)]
        done = found.end()
    pieces.append((passages[done:end] + ("…" if len(reach) > _AFTER else ""), False))
    return range(start, end), Snippet(passages[line : first - 1], pieces)
