import pytest

from loops.audit.verify import verify
from tests.gate.support import Desk, Shop


@pytest.fixture
def shop(engine):
    return Shop().serve()


@pytest.fixture
def desk(engine, shop):
    """Whatever a test does through it, the record must verify afterwards."""
    yield Desk(engine)
    assert verify().problems == []


@pytest.fixture
def live(desk, live_server, monkeypatch):
    """With real HTTP, and a worker beside it."""
    monkeypatch.delenv("DJANGO_ALLOW_ASYNC_UNSAFE")  # It would hide a query on the server's event loop.
    desk.url = live_server.url
    with desk.with_worker():
        yield desk
