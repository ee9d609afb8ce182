"""The geometry of the charts. Lengths are percentages, so that one drawing fits any width."""

from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import dataclass

_BINS = 24
_GAP = 0.18  # Of a column's slot.
_LEAST_HEIGHT = 1.5  # So that one task in a thousand can still be seen.


@dataclass(frozen=True)
class Bar:
    x: float
    y: float
    width: float
    height: float
    layer: int


@dataclass(frozen=True)
class Share:
    count: int
    of: int  # 0 for a count that is no share of anything.
    url: str

    @property
    def percent(self) -> float:
        return round(100 * self.count / self.of, 2) if self.of else 0

    @property
    def rounded(self) -> str:
        """The percentage as text. It is never rounded to 0% or 100%."""
        if 0 < self.count < self.of and not 0.1 <= self.percent <= 99.9:
            return "<0.1%" if self.percent < 1 else ">99.9%"
        return f"{self.percent:.1f}".removesuffix(".0") + "%"


def columns(stacks: Sequence[Sequence[float]], tallest: float = 0) -> list[list[Bar]]:
    """Draw a column for each stack of counts, with the first count at the bottom.

    The tallest stack fills the chart. Give `tallest` to share a scale with other charts.
    """
    tallest = max([tallest, *map(sum, stacks)])
    slot = 100 / max(len(stacks), 1)
    drawn: list[list[Bar]] = []
    for at, stack in enumerate(stacks):
        top = 100.0
        x = round((at + _GAP / 2) * slot, 3)
        drawn.append([])
        for layer, count in enumerate(stack):
            if count:
                height = max(100 * count / tallest, _LEAST_HEIGHT)
                top -= height
                drawn[-1].append(Bar(x, round(top, 2), round((1 - _GAP) * slot, 3), round(height, 2), layer))
    return drawn


def histogram(buckets: Mapping[str, int]) -> list[Bar]:
    """The buckets, from the lowest to the highest, gathered into a fixed number of bins."""
    low, high = min(map(int, buckets)), max(map(int, buckets))
    bins: Counter[int] = Counter()
    for key, count in buckets.items():
        bins[round((int(key) - low) / (high - low) * (_BINS - 1)) if high > low else _BINS // 2] += count
    return [bar for column in columns([[bins[at]] for at in range(_BINS)]) for bar in column]
