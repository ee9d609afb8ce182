"""Where someone is in the inbox (the tab, filters, order and page, all in the URL), and the list that they see."""

from collections.abc import Collection
from dataclasses import dataclass, replace
from datetime import timedelta
from functools import cached_property
from typing import Self
from urllib.parse import urlencode

from django.db.models import Case, F, Q, QuerySet, When
from django.http import QueryDict
from django.urls import reverse
from django.utils import timezone

from console.pages.approvals import presence, queues
from console.pages.approvals.evidence import summary_of
from console.pages.approvals.queues import Filters
from loops.actions import access
from loops.core.vocabulary import State
from loops.models import Account, Operation
from loops.models.operations import OperationQuerySet

PAGE_SIZE, LAST_PAGE = 25, 4000
_SOON = timedelta(hours=1)
_SORTED_TABS = ("waiting", "others")
TABS = {"waiting": "Waiting for you", "unknown": "To follow up", "decided": "Decided"}
# What each tab keeps at the top of its first page, and what it pages through.
_QUEUES = {
    "waiting": (None, queues.waiting),
    "others": (None, queues.waiting_for_others),  # It opens from the first tab, and has none of its own.
    "unknown": (queues.unacknowledged, queues.unsettled),
    "decided": (queues.under_way, queues.ended),
}


@dataclass(frozen=True)
class InboxQuery:
    tab: str
    filters: Filters
    sort: str = ""
    page: int = 1

    @classmethod
    def read(cls, given: QueryDict, operation: Operation | None = None) -> Self:
        """Read a query string. If it names no tab, the tab is the one that lists `operation`."""
        tab = given.get("tab", "")
        if tab not in _QUEUES:
            tab = _tab_of(operation)
        page = given.get("page", "")[:9]
        number = min(max(int(page), 1), LAST_PAGE) if page.isdecimal() else 1

        def typed(name: str) -> str:
            return given.get(name, "").strip().replace("\x00", "\N{REPLACEMENT CHARACTER}")

        filters = Filters(agent=typed("agent"), tool=typed("tool"), reference=typed("reference"))
        return cls(tab, filters, typed("sort") if typed("sort") in queues.SORTS else "", number)

    @property
    def encoded(self) -> str:
        parts = {"tab": self.tab, **vars(self.filters), "sort": self.sort, "page": self.page if self.page > 1 else ""}
        return urlencode({name: value for name, value in parts.items() if value})

    def for_tab(self, tab: str) -> Self:
        return replace(self, tab=tab, page=1)

    def url(self, operation_id: str | None = None) -> str:
        path = reverse("operation", args=[operation_id]) if operation_id else reverse("approvals")
        return f"{path}?{self.encoded}"


@dataclass(frozen=True)
class Row:
    operation: Operation
    url: str
    summary: str
    reference: str
    approved: int
    open_by: list[str]

    @property
    def expires_soon(self) -> bool:
        return self.operation.expires_at < timezone.now() + _SOON

    @property
    def groups(self) -> str:
        """The groups whose members can approve it now. Empty if every approver can."""
        return " or ".join(self.operation.open_to.split())


class Inbox:
    def __init__(self, account: Account, query: InboxQuery) -> None:
        self.account, self.query = account, query

    @cached_property
    def counts(self) -> dict[str, int]:
        counted = {"waiting": queues.waiting, "unsettled": queues.unsettled, "unacknowledged": queues.unacknowledged}
        return {name: self.query.filters.narrow(queue(self.account)).count() for name, queue in counted.items()}

    @property
    def tabs(self) -> list[tuple[str, str, str, int]]:
        counts = {
            "waiting": self.counts["waiting"],
            "unknown": self.counts["unsettled"] + self.counts["unacknowledged"],
        }
        return [(tab, label, self.query.for_tab(tab).url(), counts.get(tab, 0)) for tab, label in TABS.items()]

    @property
    def sorts(self) -> list[tuple[str, str, str]]:
        if self.query.tab not in _SORTED_TABS:
            return []
        return [
            (sort, label, replace(self.query, sort=sort, page=1).url()) for sort, (label, _) in queues.SORTS.items()
        ]

    @cached_property
    def waiting_for_others(self) -> int:
        return max(self.query.filters.narrow(queues.pending(self.account)).count() - self.counts["waiting"], 0)

    @property
    def others_url(self) -> str:
        return self.query.for_tab("others").url()

    @cached_property
    def colleagues(self) -> dict[str, list[str]]:
        return presence.colleagues(self.account)

    @cached_property
    def rows(self) -> list[Row]:
        pinned, _ = _QUEUES[self.query.tab]
        first = self._load(pinned(self.account), 0, PAGE_SIZE) if pinned and self.query.page == 1 else []
        unique = {operation.pk: operation for operation in [*first, *self._page[:PAGE_SIZE]]}
        return [self._row(operation) for operation in unique.values()]

    @property
    def previous_page(self) -> str:
        return replace(self.query, page=self.query.page - 1).url() if self.query.page > 1 else ""

    @property
    def next_page(self) -> str:
        more = len(self._page) > PAGE_SIZE and self.query.page < LAST_PAGE
        return replace(self.query, page=self.query.page + 1).url() if more else ""

    @property
    def agents(self) -> list[str]:
        return _options(access.agents_for(self.account), self.query.filters.agent)

    @property
    def tools(self) -> list[str]:
        agents = access.agents_for(self.account).values()
        writes = {tool.name for agent in agents for tool in agent.tools.values() if tool.kind == "write"}
        return _options(writes, self.query.filters.tool)

    def next_after(self, operation: Operation) -> str | None:
        """Return the id of the operation to open after this one.

        If this one is still in the queue, the reader is skipping it, and gets the one below. Otherwise they get the
        same task's next write. Failing that, they get the first in the list, preferably one that no colleague has open.
        """
        queue: QuerySet
        if self.query.tab == "unknown":
            queue = queues.unsettled(self.account).annotate(rank=F("dispatched_at"))
        else:
            queue = queues.ranked(queues.waiting(self.account), self.query.sort)
        queue = self.query.filters.narrow(queue)
        ids = queue.values_list("pk", flat=True)
        rank = queue.filter(pk=operation.pk).values_list(F("rank"), flat=True).first()
        if rank is not None:
            likeliest = ids.filter(Q(rank__gt=rank) | Q(rank=rank, pk__gt=operation.pk))
        else:
            likeliest = ids.filter(task_id=operation.task_id).order_by("id")
        others = ids.exclude(pk=operation.pk)
        return likeliest.first() or others.exclude(pk__in=list(self.colleagues)).first() or others.first()

    @cached_property
    def _page(self) -> list[Operation]:
        _, paged = _QUEUES[self.query.tab]
        queue = paged(self.account)
        if self.query.tab in _SORTED_TABS:
            queue = queues.ranked(queue, self.query.sort)
        return self._load(queue, (self.query.page - 1) * PAGE_SIZE, PAGE_SIZE + 1)

    def _load(self, queue: OperationQuerySet, start: int, count: int) -> list[Operation]:
        found = self.query.filters.narrow(queue).select_related("task").prefetch_related("decisions")
        since = Case(When(state=State.PENDING, then=queues.WAITING_SINCE))
        return list(found.annotate(waiting_since=since)[start : start + count])

    def _row(self, operation: Operation) -> Row:
        return Row(
            operation,
            self.query.url(operation.pk),
            summary_of(operation),
            operation.task.reference,
            len(operation.approvals()),
            self.colleagues.get(operation.pk, []),
        )


def _tab_of(operation: Operation | None) -> str:
    if operation is None or operation.state == State.PENDING:
        return "waiting"
    if operation.state == State.UNKNOWN or operation.is_overdue or operation.is_unacknowledged:
        return "unknown"
    return "decided"


def _options(names: Collection[str], chosen: str) -> list[str]:
    return sorted({*names, chosen} - {""})
