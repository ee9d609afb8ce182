import pytest

from loops.insight import indexer
from loops.insight.search import finding
from loops.insight.search.terms import Query
from loops.models import Task


@pytest.fixture
def catch_up():
    def catch_up():
        while indexer.take_batch():
            pass

    return catch_up


@pytest.fixture
def find(catch_up):
    """The ids of the tasks that a search finds, once the index has caught up."""

    def find(words):
        catch_up()
        query = Query.parse(words)
        return [hit.task.pk for hit in finding.search(Task.objects.all(), query)[0]] if query else []

    return find
