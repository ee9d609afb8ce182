"""An INSERT and an UPDATE written by hand, for the few rows that every round stores.

The ORM takes longer to write these statements than the database does to run them. Imports, which store thousands of
rows in one statement and make no model instances, have `loops.ingest.bulk`.
"""

from collections.abc import Sequence
from functools import cache
from typing import Any

from django.db import connection, models

_STORED_AS_THEY_ARE = {
    (bool, models.BooleanField),
    (float, models.FloatField),
    (int, models.ForeignKey),
    (int, models.PositiveBigIntegerField),
    (int, models.OneToOneField),
    (int, models.PositiveIntegerField),
    (int, models.PositiveSmallIntegerField),
    (str, models.CharField),
    (str, models.ForeignKey),
}


def insert(rows: Sequence[models.Model]) -> None:
    """Save new rows in order, and give them their keys."""
    with connection.cursor() as cursor:
        for row in rows:
            sql, fields = _insertion(type(row))
            for field in fields:
                if field.is_relation and getattr(row, field.attname) is None and field.is_cached(row):
                    setattr(row, field.name, getattr(row, field.name))  # It had no key yet when it was assigned.
            cursor.execute(sql, [_stored(field, getattr(row, field.attname), cursor.db) for field in fields])
            [row.pk] = cursor.fetchone()
            row._state.adding, row._state.db = False, cursor.db.alias


def update_where(
    model: type[models.Model], match: dict[str, Any], changes: dict[str, Any], *wanted: str
) -> dict[str, Any] | None:
    """Change one row, and return its key and its `wanted` values as they now are. None if no row matches.

    The names are the fields' own, with `_id` for a relation. The values are plain ones, and no expressions.
    """
    fields = _by_column(model)
    returned = [model._meta.pk.attname, *wanted]
    sets = ", ".join(f'"{fields[name].column}" = %s' for name in changes)
    wheres = " AND ".join(f'"{fields[name].column}" = %s' for name in match)
    columns = ", ".join(f'"{fields[name].column}"' for name in returned)
    sql = f"UPDATE {model._meta.db_table} SET {sets} WHERE {wheres} RETURNING {columns}"
    with connection.cursor() as cursor:
        values = [_stored(fields[name], value, cursor.db) for name, value in [*changes.items(), *match.items()]]
        cursor.execute(sql, values)
        rows = cursor.fetchall()
    if not rows:
        return None
    return {name: _loaded(fields[name], value, cursor.db) for name, value in zip(returned, rows[0], strict=True)}


def _loaded(field: Any, value: Any, database: Any) -> Any:
    """Convert a value from the database, as the ORM would."""
    column = field.cached_col
    for convert in database.ops.get_db_converters(column) + column.get_db_converters(database):
        value = convert(value, column, database)
    return value


def _stored(field: Any, value: Any, database: Any) -> Any:
    """Convert a value for the database. Most need no converting, and it is much quicker not to ask their fields."""
    if value is None or (type(value), type(field)) in _STORED_AS_THEY_ARE:
        return value
    return field.get_db_prep_save(value, database)


@cache
def _by_column(model: type[models.Model]) -> dict[str, Any]:
    return {field.attname: field for field in model._meta.concrete_fields}


@cache
def _insertion(model: type[models.Model]) -> tuple[str, list[Any]]:
    meta = model._meta
    fields = [field for field in _by_column(model).values() if field is not meta.auto_field]
    columns = ", ".join(f'"{field.column}"' for field in fields)
    blanks = ", ".join(["%s"] * len(fields))
    return f'INSERT INTO {meta.db_table} ({columns}) VALUES ({blanks}) RETURNING "{meta.pk.column}"', fields
