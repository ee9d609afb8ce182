"""A prepared query gives what the ORM gives, with each run's own values and on any thread."""

from concurrent.futures import ThreadPoolExecutor

import pytest
from django.db import connection
from django.utils import timezone

from loops.models import Proposal, Task
from loops.models.prepared import Prepared, given
from tests.support.bank import order_call, refund_call
from tests.support.provider import propose

ODD = "A NUL \x00 and a lone \ud800"


def columns(row):
    return row and {field.attname: getattr(row, field.attname) for field in row._meta.concrete_fields}


def test_objects_and_their_relations_equal_the_orms(engine, bank, django_assert_num_queries):
    tasks = [engine.run(propose(order_call(order), refund_call(order_id=order))) for order in ("A1", "A2")]
    joined = Proposal.objects.select_related("task__requester", "result", "operation").order_by("id")
    prepared = Prepared(lambda: joined.filter(task=given(Proposal, "task")))

    def described(calls):
        related = (
            (each, each.task.requester, getattr(each, "result", None), getattr(each, "operation", None))
            for each in calls
        )
        return [list(map(columns, rows)) for rows in related]

    for task in tasks:
        expected = described(joined.filter(task=task))
        with django_assert_num_queries(1):
            assert described(prepared.all(task=task.pk)) == expected
    with ThreadPoolExecutor(1) as other:
        assert other.submit(lambda: described(prepared.all(task=task.pk))).result() == expected
        other.submit(lambda: connection.close()).result()
    assert (len(expected), prepared.first(task="t_none")) == (2, None)


def test_values_are_converted_in_both_directions(engine, bank):
    task = engine.start()
    Task.objects.update(title=ODD)
    wanted = {"title": given(Task, "title"), "created_at__lte": given(Task, "created_at", "before")}
    prepared = Prepared(lambda: Task.objects.filter(**wanted).values_list("title", "created_at"))
    assert prepared.all(title=ODD, before=timezone.now()) == [(ODD, task.created_at)]
    assert prepared.all(title=ODD, before=task.created_at.replace(year=2000)) == []


def test_a_lock_needs_a_transaction_at_every_run(engine):
    with pytest.raises(Exception, match="transaction"):
        Prepared(lambda: Task.objects.select_for_update()).all()
