"""Erasure's reach into the imports and the search index."""

from collections.abc import Sequence

from loops.insight.models import Document, Finding, Import, RawEntries, SubAgentMark, Trouble


def forget(task_ids: Sequence[str]) -> None:
    """Delete what these tasks left here. The daily totals hold no content, and stay.

    Call it in the transaction that sets `erased_at`, which the indexer checks under the same lock.
    """
    for model in (Finding, Import, RawEntries, SubAgentMark, Document, Trouble):
        model.objects.filter(task_id__in=task_ids).delete()
