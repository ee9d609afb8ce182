"""Have the database refuse to change or delete an entry.

That only stops mistakes. Whoever means to change the log can drop the triggers, and is then found out by the chain.
"""

from django.db import connection
from django.db.migrations.exceptions import IrreversibleError

_REFUSAL = "The audit log is append-only."
SQLITE = {
    "audit_no_update": "BEFORE UPDATE ON audit_entry",
    "audit_no_delete": "BEFORE DELETE ON audit_entry",
    # INSERT OR REPLACE deletes a row without firing the trigger above.
    "audit_no_replace": "BEFORE INSERT ON audit_entry WHEN NEW.number IN (SELECT number FROM audit_entry)",
}


def create(*_: object) -> None:
    if connection.vendor == "sqlite":
        refuse = f"BEGIN SELECT RAISE(ABORT, '{_REFUSAL}'); END"
        _run(*(f"CREATE TRIGGER {name} {when} {refuse}" for name, when in SQLITE.items()))
    else:
        _run(
            "CREATE FUNCTION audit_refuse() RETURNS trigger LANGUAGE plpgsql AS"
            f" $$ BEGIN RAISE EXCEPTION '{_REFUSAL}' USING ERRCODE = 'restrict_violation'; END $$",
            "CREATE TRIGGER audit_no_change BEFORE UPDATE OR DELETE OR TRUNCATE ON audit_entry"
            " FOR EACH STATEMENT EXECUTE FUNCTION audit_refuse()",
        )


def drop(*_: object) -> None:
    """Refuse to undo the first migration, which would go on to drop the log itself."""
    raise IrreversibleError(_REFUSAL)


def _run(*statements: str) -> None:
    with connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
