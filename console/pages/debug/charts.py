"""The geometry of the overview's charts. Lengths are percentages, so that one drawing fits any width."""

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


def columns(stacks: Sequence[Sequence[int]]) -> list[list[Bar]]:
    """A column for each stack of counts, the first at the bottom. The tallest fills the chart."""
    tallest, slot = max(map(sum, stacks), default=0), 100 / max(len(stacks), 1)
    drawn: list[list[Bar]] = []
    for at, stack in enumerate(stacks):
        top, x = 100.0, round((at + _GAP / 2) * slot, 3)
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
