"""Erasure's reach into the imports and the search index."""

from collections.abc import Iterable

from django.db import connection

from loops.insight.models import Document, Finding, Import, RawEntries, SubAgentMark
from loops.models import Task

_AT_ONCE = 500  # Within SQLite's limit on a statement's parameters.


def forget(task_ids: Iterable[str]) -> None:
    """Call it in the transaction that sets `erased_at`, which the indexer checks under the same lock.

    On SQLite each call rewrites the search index, so give it many tasks at once. The daily totals hold no content.
    """
    ids, indexed = sorted(task_ids), 0
    for start in range(0, len(ids), _AT_ONCE):
        some = ids[start : start + _AT_ONCE]
        list(Task.objects.filter(pk__in=some).order_by("pk").select_for_update(no_key=True).values_list("pk"))
        for model in (Finding, Import, RawEntries, SubAgentMark):
            model.objects.filter(task_id__in=some).delete()
        indexed += Document.objects.filter(task_id__in=some).delete()[0]
    if indexed and connection.vendor == "sqlite":
        # FTS5 deletes by adding a note that repeats the words. Only a full merge drops both.
        with connection.cursor() as cursor:
            cursor.execute("INSERT INTO insight_search(insight_search) VALUES ('optimize')")
