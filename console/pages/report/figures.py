"""The report's figures, each with the address of the list that it counts."""

import math
from dataclasses import dataclass
from datetime import UTC, date, datetime
from typing import Self
from urllib.parse import urlencode

from django.db.models import Count, Q
from django.urls import reverse
from django.utils import timezone
from django.utils.html import format_html
from django.utils.safestring import SafeString, mark_safe

from console.pages.approvals import queues
from console.pages.debug.charts import Share
from console.templatetags.ui import duration
from loops.insight.stats.waits import Figures, Period
from loops.models import Account

# Each band of age has its label, and the seconds at which it begins and ends.
_AGES = (
    ("In all", 0, None),
    ("Under 15 min", 0, 900),
    ("15 to 60 min", 900, 3600),
    ("1 to 4 h", 3600, 4 * 3600),
    ("4 to 24 h", 4 * 3600, 86400),
    ("Over a day", 86400, None),
)
_TITLES = {
    "day": "By day of the decision",
    "tool": "By tool",
    "group": "By group that was asked",
    "hour": "By hour of the request",
    "person": "By person",
}
_TIMES = {"decided": "Decisions", "mean": "Mean wait", "longest": "Longest", "slow": "Over 1 h"}
_COLUMNS = _TIMES | {"expired": "Expired"}
_COLUMNS_BY_PERSON = _TIMES | {"approved": "Approved", "rejected": "Rejected", "sent_back": "Sent back"}
_NOTHING = mark_safe('<span class="muted">–</span>')


@dataclass(frozen=True)
class Stat:
    label: str
    figure: SafeString


@dataclass(frozen=True)
class Row:
    label: str
    length: str  # Of its bar: its mean wait, as a share of the table's longest.
    cells: SafeString


@dataclass(frozen=True)
class Table:
    split: str
    title: str
    headings: list[str]
    rows: list[Row]


@dataclass(frozen=True)
class Made:
    """When requests were made: after one time, if that is given, and up to another."""

    after: datetime | None
    up_to: datetime

    @classmethod
    def between(cls, after: int | None, up_to: int) -> Self:
        """Take Unix times, as a link gives them."""
        return cls(datetime.fromtimestamp(after, UTC) if after else None, datetime.fromtimestamp(up_to, UTC))

    @property
    def condition(self) -> Q:
        return Q(created_at__lte=self.up_to) & (Q(created_at__gt=self.after) if self.after else Q())


def waiting_by_age(account: Account) -> list[Stat]:
    """A link names times and not ages, so its list is the one that was counted, however much later it is opened."""
    now = math.ceil(timezone.now().timestamp())
    bounds = [(now - oldest if oldest else None, now - youngest) for _, youngest, oldest in _AGES]
    counted = {f"band_{at}": Count("state", filter=Made.between(*each).condition) for at, each in enumerate(bounds)}
    counts = queues.pending(account).aggregate(**counted)
    address = reverse("report_waiting")
    return [
        Stat(label, _link(f"{address}?after={after or ''}&up_to={up_to}", f"{counts[name]:,}"))
        for (label, *_), (after, up_to), name in zip(_AGES, bounds, counted, strict=True)
    ]


def label_of(split: str, key: str) -> str:
    if split == "day":
        day = date.fromisoformat(key)
        return f"{day:%a %b} {day.day}"
    if split == "hour":
        return f"{int(key):02}:00"
    return key or "Any approver"


class Decisions:
    """The decisions and expiries of a period.

    A report has hundreds of cells, which are written here because a template would take longer than all its queries.
    """

    def __init__(self, period: Period) -> None:
        self.period = period
        self._totals = period.totals()
        self._address = reverse("report_decisions")

    @property
    def stats(self) -> list[Stat]:
        whole, url = sum(self._totals["day"].values(), Figures()), self._url("", "")
        return [Stat(label, _figure(whole, name, url)) for name, label in _COLUMNS.items()]

    @property
    def tables(self) -> list[Table]:
        return [self._table(split) for split in _TITLES if self._totals[split]]

    def _table(self, split: str) -> Table:
        columns = _COLUMNS_BY_PERSON if split == "person" else _COLUMNS
        totals = self._totals[split]
        keys = sorted(totals, key=int) if split == "hour" else sorted(totals, reverse=split == "day")
        scale = max(each.mean for each in totals.values()) or 1
        rows = []
        for key in keys:
            url = self._url(split, key)
            cells = "".join(f'<td class="num">{_figure(totals[key], name, url)}</td>' for name in columns)
            rows.append(Row(label_of(split, key), f"{totals[key].mean / scale:.3f}", mark_safe(cells)))
        return Table(split, _TITLES[split], list(columns.values()), rows)

    def _url(self, split: str, key: str) -> str:
        query = {"since": str(self.period.since), "until": str(self.period.until)}
        if split == "day":
            query = {"since": key, "until": key}
        elif split:
            query |= {"by": split, "key": key}
        return f"{self._address}?{urlencode(query)}"


def wait_in_words(seconds: float) -> str:
    """Waits are stored in whole seconds, so none is shown more exactly."""
    return f"{seconds:.0f} s" if seconds < 10 else duration(seconds)


def _figure(figures: Figures, name: str, url: str) -> SafeString:
    value = getattr(figures, name)
    if name in ("mean", "longest"):
        return _link(f"{url}&count=decided", wait_in_words(value)) if figures.decided else _NOTHING
    if not value:
        return _NOTHING
    link = _link(f"{url}&count={name}", f"{value:,}")
    if name == "approved":
        return format_html('{} <span class="muted">({})</span>', link, Share(value, figures.decided, "").rounded)
    return link


def _link(url: str, words: str) -> SafeString:
    return format_html('<a class="figure" href="{}">{}</a>', url, words)
