"""Queries that the ORM writes once, and that are then run with new values.

For a query of one row, the ORM takes many times longer to write the SQL than the database takes to run it. So the
queries that every gated call and every write makes are declared like this, and stay ordinary querysets:

    _BY_KEY = Prepared(lambda: GateCall.objects.filter(key=given(GateCall, "key")).select_related("proposal"))
    call = _BY_KEY.first(key=key)

Whatever differs from one run to the next must be `given`: any other value, such as the time, is fixed at the first run.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Generic, TypeVar

from django.db import DEFAULT_DB_ALIAS, connection, connections, models
from django.db.models.query import FlatValuesListIterable, ModelIterable, ValuesIterable, get_related_populators

Row = TypeVar("Row")


@dataclass(frozen=True)
class _Blank:
    name: str
    field: "models.Field[Any, Any]"


class _Given(models.Expression):
    def __init__(self, name: str, field: "models.Field[Any, Any]") -> None:
        super().__init__(output_field=field)
        self.blank = _Blank(name, field)

    def as_sql(self, compiler: Any, connection: Any) -> tuple[str, Any]:
        return "%s", [self.blank]


def given(model: type[models.Model], field: str, name: str = "") -> Any:
    """Stands for a value of this field, which each run gives under `name`, or else under the field's name."""
    found: Any = model._meta.get_field(field)
    return _Given(name or field, found.target_field if found.is_relation else found)


class Prepared(Generic[Row]):
    """`build` returns a queryset of objects with no annotations, or else `values` or `values_list` of columns."""

    def __init__(self, build: Callable[[], models.QuerySet[Any, Row]]) -> None:
        self._build = build
        self._compiled: dict[str, _Compiled] = {}  # By vendor, since `countersign move` uses both in one process.

    def all(self, **values: Any) -> list[Row]:
        vendor = connection.vendor
        if vendor not in self._compiled:
            self._compiled[vendor] = _Compiled(self._build())
        return self._compiled[vendor].run(values)

    def first(self, **values: Any) -> Row | None:
        """Return the first row or None. No order or limit is added, so a query of many rows needs its own."""
        rows = self.all(**values)
        return rows[0] if rows else None

    def get(self, **values: Any) -> Row:
        """The one row. If there is none, it raises the model's DoesNotExist."""
        rows = self.all(**values)
        if not rows:
            raise self._build().model.DoesNotExist
        return rows[0]


class _Compiled:
    """A query's SQL, and how to read its rows. This follows what Django's own `ModelIterable` does."""

    def __init__(self, queryset: Any) -> None:
        self.compiler = queryset.query.get_compiler(DEFAULT_DB_ALIAS)
        self.sql, self.params = self.compiler.as_sql()
        self.locks_rows = queryset.query.select_for_update
        select = self.compiler.select
        self.converters = self.compiler.get_converters([column[0] for column in select])
        self.is_flat = queryset._iterable_class is FlatValuesListIterable
        self.keys = []
        if queryset._iterable_class is ValuesIterable:
            self.keys = [alias or expression.target.attname for expression, _, alias in select]
        self.model = queryset.model if queryset._iterable_class is ModelIterable else None
        if self.model:
            own = self.compiler.klass_info["select_fields"]
            self.own_columns = slice(own[0], own[-1] + 1)
            self.names = [column[0].target.attname for column in select[self.own_columns]]
            # The stubs describe a later Django, in which this takes one more argument.
            klass_info = self.compiler.klass_info
            self.populators = get_related_populators(klass_info, select, DEFAULT_DB_ALIAS)  # type: ignore[call-arg]

    def run(self, values: dict[str, Any]) -> list[Any]:
        if self.locks_rows and not connection.in_atomic_block:
            raise RuntimeError("A row can be locked only inside a transaction.")
        database = connections[DEFAULT_DB_ALIAS]
        params = [
            each.field.get_db_prep_value(values[each.name], database) if isinstance(each, _Blank) else each
            for each in self.params
        ]
        with database.cursor() as cursor:
            cursor.execute(self.sql, params)
            found = cursor.fetchall()
        rows = self.compiler.apply_converters(found, self.converters)
        if self.model:
            return [self._object(row) for row in rows]
        if self.keys:
            return [dict(zip(self.keys, row, strict=True)) for row in rows]
        return [row[0] if self.is_flat else tuple(row) for row in rows]

    def _object(self, row: list[Any]) -> Any:
        assert self.model
        made = self.model.from_db(DEFAULT_DB_ALIAS, self.names, row[self.own_columns])
        for populator in self.populators:
            populator.populate(row, made)
        return made
