"""What someone with the database's password can do."""

from django.db import connection

from loops.audit.chain import Link, sha256
from loops.audit.models import Entry, Head
from tests.flushing.triggers import lifted


def tamper(*statements):
    with lifted(), connection.cursor() as cursor:
        for statement in statements:
            cursor.execute(statement)
            assert cursor.rowcount, statement


def rebuild_chain():
    with lifted():
        previous = Head.objects.get().log_id
        for columns in Entry.objects.order_by("number").values_list(*Link._fields):
            previous = sha256(Link(*columns).line(previous))
            Entry.objects.filter(number=columns[0]).update(digest=previous)
        Head.objects.update(length=Entry.objects.count(), digest=previous)
