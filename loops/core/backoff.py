"""How long to wait before trying again."""

import random


def back_off(failures: int, first: float, longest: float) -> float:
    """Give the seconds to wait, which double with each failure.

    They are jittered, so that those who failed together do not return together.
    """
    return min(first * 2 ** min(failures - 1, 30), longest) * random.uniform(1, 1.5)
