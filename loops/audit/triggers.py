"""Have the database refuse to change or delete an entry. That stops mistakes; the chain shows what is meant."""

from collections.abc import Iterator
from contextlib import contextmanager

from django.db import connection, transaction

_REFUSAL = "The audit log is append-only."
_SQLITE = {
    "audit_no_update": "BEFORE UPDATE ON audit_entry",
    "audit_no_delete": "BEFORE DELETE ON audit_entry",
    # INSERT OR REPLACE deletes a row without firing the trigger above.
    "audit_no_replace": "BEFORE INSERT ON audit_entry WHEN NEW.number IN (SELECT number FROM audit_entry)",
}


def create(*_: object) -> None:
    if connection.vendor == "sqlite":
        refuse = f"BEGIN SELECT RAISE(ABORT, '{_REFUSAL}'); END"
        _run(*(f"CREATE TRIGGER {name} {when} {refuse}" for name, when in _SQLITE.items()))
    else:
        _run(
            "CREATE FUNCTION audit_refuse() RETURNS trigger LANGUAGE plpgsql AS"
            f" $$ BEGIN RAISE EXCEPTION '{_REFUSAL}' USING ERRCODE = 'restrict_violation'; END $$",
            "CREATE TRIGGER audit_no_change BEFORE UPDATE OR DELETE OR TRUNCATE ON audit_entry"
            " FOR EACH STATEMENT EXECUTE FUNCTION audit_refuse()",
        )


def drop(*_: object) -> None:
    if connection.vendor == "sqlite":
        _run(*(f"DROP TRIGGER IF EXISTS {name}" for name in _SQLITE))
    else:
        _run("DROP FUNCTION IF EXISTS audit_refuse CASCADE")


@contextmanager
def lifted() -> Iterator[None]:
    """For one transaction, so that no other ever finds the log unguarded."""
    with transaction.atomic():
        drop()
        yield
        create()


def _run(*statements: str) -> None:
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
