import pytest

from tests.providers.loopback import KEY, Server


@pytest.fixture(scope="module")
def running_server():
    with Server() as server:
        yield server


@pytest.fixture
def server(running_server, monkeypatch):
    monkeypatch.setenv("TEST_PROVIDER_KEY", KEY)
    running_server.reset()
    return running_server
