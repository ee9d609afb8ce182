"""Insert many rows quickly.

This stands in for `bulk_create`, whose model instances and compiling took nearly half the time of an import.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

from django.db import connection
from django.db.backends.utils import CursorWrapper
from django.db.models import DateTimeField, Field, Model

from loops.models.fields import ContentField

_PARAMETERS_AT_ONCE = 30_000  # SQLite takes 32,766.
_PLAIN = frozenset({str, int, float, bool, type(None)})


@dataclass(slots=True, eq=False)
class Row:
    """A row that is not stored yet. `values` are by column. A foreign key may be a Row that is inserted earlier."""

    model: type[Model]
    values: dict[str, Any]
    pk: Any = None


def insert(rows: Sequence[Row], *, skip_conflicts: bool = False) -> int:
    """Insert rows of one model, and return how many went in.

    If the database numbers the model's keys, each row is given its `pk`. With `skip_conflicts` that cannot be done.
    """
    if not rows:
        return 0
    meta, quote = rows[0].model._meta, connection.ops.quote_name
    fields = [field for field in meta.concrete_fields if field is not meta.auto_field]
    start = f"INSERT INTO {quote(meta.db_table)} ({', '.join(quote(str(field.column)) for field in fields)}) VALUES "
    slots = f"({', '.join(['%s'] * len(fields))})"
    needs_keys = meta.auto_field is not None and not skip_conflicts
    if skip_conflicts:
        end = " ON CONFLICT DO NOTHING"
    elif needs_keys and connection.vendor != "sqlite":
        end = f" RETURNING {quote(str(meta.pk.column))}"
    else:
        end = ""
    at_once = _PARAMETERS_AT_ONCE // len(fields)
    inserted = 0
    with connection.cursor() as cursor:
        for first in range(0, len(rows), at_once):
            some = rows[first : first + at_once]
            given = [row.values for row in some]
            tuples = zip(*(_column(field, given) for field in fields), strict=True)
            cursor.execute(start + ", ".join([slots] * len(some)) + end, list(chain.from_iterable(tuples)))
            inserted += cursor.rowcount
            if needs_keys:
                for row, pk in zip(some, _new_keys(cursor, len(some)), strict=True):
                    row.pk = pk
    return inserted


def _new_keys(cursor: CursorWrapper, count: int) -> Sequence[int]:
    """The keys of the rows that the cursor has just inserted."""
    if connection.vendor == "sqlite":  # It has one writer, so one statement's keys are consecutive.
        return range(cursor.lastrowid - count + 1, cursor.lastrowid + 1)
    return [pk for (pk,) in cursor.fetchall()]


def _column(field: Field, given: list[dict[str, Any]]) -> list[Any]:
    """One column's values as the database takes them. Whole columns that need no preparing are passed as they are."""
    values = list(map(dict.get, given, repeat(field.attname), repeat(field.get_default())))
    if field.is_relation:
        return [value.pk if type(value) is Row else value for value in values]
    if isinstance(field, ContentField):
        joined = "".join(filter(None, values))
        return values if joined.isascii() and "\x00" not in joined else list(map(field.get_prep_value, values))
    if _PLAIN.issuperset(map(type, values)):
        return values
    if isinstance(field, DateTimeField):
        prepared = {value: field.get_db_prep_save(value, connection) for value in set(values)}
        return [prepared[value] for value in values]
    # An enum becomes its text.
    return [str(value) if isinstance(value, str) else field.get_db_prep_save(value, connection) for value in values]
