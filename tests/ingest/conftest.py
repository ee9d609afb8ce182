import pytest

from loops.audit.verify import verify
from loops.ingest import recordings
from loops.ingest.proxy import provider_ids
from tests.ingest.support import Outsider, Upstream, settle
from tests.providers.loopback import KEY


@pytest.fixture(scope="session")
def running_upstream():
    with Upstream() as upstream:
        yield upstream


@pytest.fixture
def upstream(running_upstream, engine, monkeypatch):
    """The provider behind the agent `desk`."""
    monkeypatch.setenv("TEST_PROVIDER_KEY", KEY)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    running_upstream.reset()
    running_upstream.serve()
    return running_upstream


@pytest.fixture
def failures():
    """A test that expects one takes it off again."""
    recordings.failures.update(dict.fromkeys(recordings.failures, 0))
    return recordings.failures


@pytest.fixture
def outsider(engine, upstream, live_server, failures):
    """Makes accounts. Whatever they do, nothing may go unrecorded, and the record must verify afterwards."""
    made = []

    def outsider(name, **options):
        made.append(Outsider(engine, upstream, live_server.url, name, **options))
        return made[-1]

    yield outsider
    for each in made:
        each.http.close()
    settle()
    provider_ids._recent.clear()
    assert not any(failures.values()), failures
    assert verify().problems == []


@pytest.fixture
def dana(outsider):
    return outsider("dana")
