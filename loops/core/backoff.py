"""How long to wait before trying again."""

import random


def back_off(failures: int, first: float, longest: float) -> float:
    """Seconds, doubling with each failure, and jittered so that those who failed together do not return together."""
    return min(first * 2 ** min(failures - 1, 30), longest) * random.uniform(1, 1.5)
