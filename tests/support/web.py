"""The real web server, inside the test's own process."""

import threading

import pytest
from django.test import override_settings

from console.server import threads
from console.server.listening import WebServer
from tests.support.product import eventually


@pytest.fixture
def live_server(transactional_db):
    """In place of pytest-django's, which speaks WSGI and so cannot wait or stream. Its address is `url`."""
    server = WebServer("127.0.0.1", 0)
    server.url = f"http://127.0.0.1:{server.port}"
    server._live_server_modified_settings = override_settings()  # pytest-django looks for it on a fixture of this name.
    server.start()
    yield server
    server.stop()
    server.join()
    eventually(lambda: all(thread.name != "watcher" for thread in threading.enumerate()))
    _finish_requests()


def _finish_requests():
    """A view may outlast its client, and must not meet the next test's database."""
    for lane in threads.LANES:
        everyone = threading.Barrier(lane.threads)
        for done in [lane.pool.submit(everyone.wait) for _ in range(lane.threads)]:
            done.result()
