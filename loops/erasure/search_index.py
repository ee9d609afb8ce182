"""Build SQLite's search index afresh, so that it holds no word of an erased task.

FTS5 deletes a document by adding a note that repeats its words. Its `optimize` command drops such notes, but it holds
the write lock throughout, and in SQLite 3.40 its thousandth use leaves the index unreadable. So a new index is filled
beside the old one, in short transactions, and then takes its name.
"""

from typing import Any

from django.db import connection

from loops.erasure.pacing import Pace
from loops.models.db import writing

SMALL_INDEX_PAGES = 50  # An index of this size is rebuilt in one short transaction.
_INDEX, _NEXT, _DISCARDED = "insight_search", "insight_search_next", "insight_discarded_pages"
_LAST_RECORD = 10  # The first rows of an index's data table describe it, and the rest are its pages.


def rebuild() -> None:
    """Build the index afresh, after removing whatever a run that was cut off has left. Only one may run at a time."""
    _empty_discarded()
    if _definition_of(_NEXT):
        with writing():
            _discard(_NEXT)
        _empty_discarded()
    if not _query(f"SELECT 1 FROM {_INDEX}_data LIMIT 1 OFFSET {SMALL_INDEX_PAGES}"):
        with writing(durable=False):
            _query(f"INSERT INTO {_INDEX}({_INDEX}) VALUES ('rebuild')")
        return
    _fill_and_swap()
    _empty_discarded()


def _fill_and_swap() -> None:
    """Documents are never changed, and a new one has a higher id than all before it. So one pass copies them all.

    One that is deleted after it was copied stays in the index, where no search can reach it. If its task is erased,
    that erasure has another rebuild.
    """
    with writing(durable=False):
        options = _definition_of(_INDEX).partition(" USING ")[2]
        _query(f"CREATE VIRTUAL TABLE {_NEXT} USING {options}")
    pace = Pace(least=10)
    copied_to = 0
    is_whole = False
    while not is_whole:
        with pace.batch():
            following = "FROM insight_document WHERE id > %s ORDER BY id LIMIT %s"
            ids = _query(f"SELECT id {following}", copied_to, pace.size)
            _query(f"INSERT INTO {_NEXT}(rowid, terms) SELECT id, terms {following}", copied_to, pace.size)
            is_whole = len(ids) < pace.size
            if is_whole:
                _discard(_INDEX)
                _rename(_NEXT, _INDEX)
            else:
                (copied_to,) = ids[-1]


def _discard(index: str) -> None:
    """Drop the index, but set its pages aside. Dropping those too would overwrite them all in this transaction."""
    definition = _definition_of(f"{index}_data")
    _rename(f"{index}_data", _DISCARDED)
    # FTS5 reads its description of an index before it drops one.
    _query(definition)
    _query(f"INSERT INTO {index}_data SELECT * FROM {_DISCARDED} WHERE id <= {_LAST_RECORD}")
    _query(f"DROP TABLE {index}")


def _empty_discarded() -> None:
    pace = Pace(least=50)
    while _definition_of(_DISCARDED):
        with pace.batch():
            _query(f"DELETE FROM {_DISCARDED} WHERE id IN (SELECT id FROM {_DISCARDED} LIMIT %s)", pace.size)
            if not _query(f"SELECT 1 FROM {_DISCARDED} LIMIT 1"):
                _query(f"DROP TABLE {_DISCARDED}")


def _rename(table: str, name: str) -> None:
    """Rename a table in SQLite's legacy way, which leaves alone the triggers that feed the index by its name."""
    _query("PRAGMA legacy_alter_table = ON")
    try:
        _query(f"ALTER TABLE {table} RENAME TO {name}")
    finally:
        _query("PRAGMA legacy_alter_table = OFF")


def _definition_of(table: str) -> str:
    """The statement that made the table. It is empty if there is no such table."""
    found = _query("SELECT sql FROM sqlite_master WHERE name = %s", table)
    return found[0][0] if found else ""


def _query(sql: str, *parameters: str | int) -> list[Any]:
    with connection.cursor() as cursor:
        return cursor.execute(sql, parameters).fetchall()
