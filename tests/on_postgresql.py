"""Run the tests that use the database on a private PostgreSQL. Arguments go to pytest."""

import os
import signal
import sys

import pytest

from tests.support.servers import Postgres


class OnlyWithDatabase:
    def pytest_collection_modifyitems(self, config, items):
        def uses_database(item):
            return item.get_closest_marker("django_db") or {"db", "transactional_db"} & set(item.fixturenames)

        config.hook.pytest_deselected(items=[item for item in items if not uses_database(item)])
        items[:] = filter(uses_database, items)


if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that what it started is stopped too.
    with Postgres() as server:
        os.environ["TEST_DATABASE_URL"] = server.url()
        already_imported = ["-W", "ignore::pytest.PytestAssertRewriteWarning"]
        status = pytest.main([*already_imported, *sys.argv[1:]], plugins=[OnlyWithDatabase()])
    sys.exit(status)
