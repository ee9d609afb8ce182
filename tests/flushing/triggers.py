"""The product has no way to lift the audit log's triggers. Tests need one, to start afresh and to tamper."""

from contextlib import contextmanager

from django.db import connection, transaction

from loops.audit import triggers


@contextmanager
def lifted():
    """For one transaction, so that no other ever finds the log unguarded."""
    with transaction.atomic():
        with connection.cursor() as cursor:
            if connection.vendor == "sqlite":
                for name in triggers.SQLITE:
                    cursor.execute(f"DROP TRIGGER IF EXISTS {name}")
            else:
                cursor.execute("DROP FUNCTION IF EXISTS audit_refuse CASCADE")
        yield
        triggers.create()
