"""Draw a sample of operations by a rule that anyone can apply again, with nothing but the ids and the seed."""

import hashlib
import heapq
from typing import NamedTuple

from django.db.models import QuerySet

from loops.models import Operation

LARGEST = 1000


class Sample(NamedTuple):
    ids: list[str]
    population: int


def draw(operations: QuerySet[Operation], size: int, seed: str) -> Sample:
    """Draw the `size` operations with the lowest SHA-256 of `SEED:OPERATION_ID`."""

    def rank(operation_id: str) -> bytes:
        return hashlib.sha256(f"{seed}:{operation_id}".encode()).digest()

    ids = list(operations.order_by().values_list("pk", flat=True))
    return Sample(heapq.nsmallest(size, ids, key=rank), len(ids))
