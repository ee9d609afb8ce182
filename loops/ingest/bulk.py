"""Insert many rows quickly, without the cost of model instances and of compiling `bulk_create`."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from django.db import connection
from django.db.models import DateTimeField, Field, Model

from loops.models.fields import ContentField

_PARAMETERS_AT_ONCE = 30_000  # SQLite takes 32,766.


@dataclass(slots=True, eq=False)
class Row:
    """`values` are by column. A foreign key may be a Row that is inserted before this one."""

    model: type[Model]
    values: dict[str, Any]
    pk: Any = None


def insert(rows: Sequence[Row], *, skip_conflicts: bool = False) -> None:
    """The rows are of one model, and are given their `pk` unless conflicts are skipped."""
    if not rows:
        return
    meta, quote = rows[0].model._meta, connection.ops.quote_name
    fields = [field for field in meta.concrete_fields if field is not meta.auto_field]
    start = f"INSERT INTO {quote(meta.db_table)} ({', '.join(quote(str(field.column)) for field in fields)}) VALUES "
    end = " ON CONFLICT DO NOTHING" if skip_conflicts else f" RETURNING {quote(str(meta.pk.column))}"
    slots, at_once = f"({', '.join(['%s'] * len(fields))})", _PARAMETERS_AT_ONCE // len(fields)
    with connection.cursor() as cursor:
        for first in range(0, len(rows), at_once):
            some = rows[first : first + at_once]
            tuples = zip(*(_column(field, some) for field in fields), strict=True)
            cursor.execute(start + ", ".join([slots] * len(some)) + end, [value for each in tuples for value in each])
            if not skip_conflicts:
                for row, (pk,) in zip(some, cursor.fetchall(), strict=True):
                    row.pk = pk


def _column(field: Field, rows: Sequence[Row]) -> list[Any]:
    name, default = field.attname, field.get_default()
    values = [row.values.get(name, default) for row in rows]
    if field.is_relation:
        return [value.pk if isinstance(value, Row) else value for value in values]
    if isinstance(field, ContentField | DateTimeField):
        prepared = {value: field.get_db_prep_save(value, connection) for value in set(values)}
        return [prepared[value] for value in values]
    return [str(value) if isinstance(value, str) else value for value in values]  # An enum becomes its text.
