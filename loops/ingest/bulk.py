"""Insert many rows quickly, without the cost of model instances and of compiling `bulk_create`.

With `bulk_create` in its place, an import of small conversations into SQLite took 1.8 times as long, so this stays.
"""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import chain, repeat
from typing import Any

from django.db import connection
from django.db.models import DateTimeField, Field, Model

from loops.models.fields import ContentField

_PARAMETERS_AT_ONCE = 30_000  # SQLite takes 32,766.
_PLAIN = frozenset({str, int, float, bool, type(None)})


@dataclass(slots=True, eq=False)
class Row:
    """`values` are by column. A foreign key may be a Row that is inserted before this one."""

    model: type[Model]
    values: dict[str, Any]
    pk: Any = None


def insert(rows: Sequence[Row], *, skip_conflicts: bool = False) -> int:
    """The rows are of one model. Those with a counted key are given their `pk`. Returns how many went in."""
    if not rows:
        return 0
    meta, quote = rows[0].model._meta, connection.ops.quote_name
    fields = [field for field in meta.concrete_fields if field is not meta.auto_field]
    start = f"INSERT INTO {quote(meta.db_table)} ({', '.join(quote(str(field.column)) for field in fields)}) VALUES "
    needs_keys = meta.auto_field is not None and not skip_conflicts
    is_returned = needs_keys and connection.vendor != "sqlite"
    end = " ON CONFLICT DO NOTHING" if skip_conflicts else f" RETURNING {quote(str(meta.pk.column))}" * is_returned
    slots, at_once, inserted = f"({', '.join(['%s'] * len(fields))})", _PARAMETERS_AT_ONCE // len(fields), 0
    with connection.cursor() as cursor:
        for first in range(0, len(rows), at_once):
            some = rows[first : first + at_once]
            given = [row.values for row in some]
            tuples = zip(*(_column(field, given) for field in fields), strict=True)
            cursor.execute(start + ", ".join([slots] * len(some)) + end, list(chain.from_iterable(tuples)))
            inserted += cursor.rowcount
            if needs_keys:
                # SQLite has one writer, so a statement's keys run in a row.
                keys = chain(*cursor.fetchall()) if is_returned else range(cursor.lastrowid - len(some) + 1, 2**63)
                for row, pk in zip(some, keys, strict=False):
                    row.pk = pk
    return inserted


def _column(field: Field, given: list[dict[str, Any]]) -> list[Any]:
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
