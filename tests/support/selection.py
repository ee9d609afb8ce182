"""Which tests are slow, which use the database, and the rule that CI skips none that it could run."""

import gc
import os

import pytest

from tests.support.shared import NOT_HERE

MARKERS = {
    "slow": "left out of 'make test'. Set by itself on tests that use a browser, a server or the installed program",
    "quick": "kept in 'make test', though it uses a fixture that would make it slow",
    "database": "uses this process's database, so it is run on PostgreSQL too. Set by itself",
}
_SLOW_FIXTURES = {"chromium", "postgres", "redis_server", "product"}
_DATABASE_FIXTURES = {"db", "transactional_db", "live_server"}


def pytest_configure(config):
    for name, meaning in MARKERS.items():
        config.addinivalue_line("markers", f"{name}: {meaning}")


@pytest.hookimpl(tryfirst=True)  # Before -m selects.
def pytest_collection_modifyitems(items):
    for item in items:
        if _SLOW_FIXTURES & set(item.fixturenames) and not item.get_closest_marker("quick"):
            item.add_marker("slow")
        if _DATABASE_FIXTURES & set(item.fixturenames) or item.get_closest_marker("django_db"):
            item.add_marker("database")


def pytest_collection_finish():
    """What is imported by now stays for good, so the collector need not walk it again and again."""
    gc.freeze()
    gc.set_threshold(20_000)


def pytest_sessionfinish(session):
    """Under xdist, the process that started the workers gets all their reports, and decides."""
    if not os.environ.get("CI") or hasattr(session.config, "workerinput"):
        return
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if any(NOT_HERE not in str(report.longrepr) for report in reporter.stats.get("skipped", [])):
        reporter.write_line("\nIn CI a test may be skipped only for want of ../shared.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED
