"""Run the tests that use the database on a private PostgreSQL. Arguments go to pytest."""

import os
import signal
import sys

import pytest

from tests.support.servers import Postgres

if __name__ == "__main__":
    signal.signal(signal.SIGTERM, signal.default_int_handler)  # So that what it started is stopped too.
    with Postgres(durable=False) as server:
        os.environ["TEST_DATABASE_URL"] = server.url()
        already_imported = ["-W", "ignore::pytest.PytestAssertRewriteWarning"]
        status = pytest.main([*already_imported, "-m", "database", *sys.argv[1:]])
    sys.exit(status)
