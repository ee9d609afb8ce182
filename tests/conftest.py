import os
import shutil

import pytest
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")

pytest.register_assert_rewrite("tests.support")

from tests.support.bank import Bank  # noqa: E402
from tests.support.engine import Engine  # noqa: E402
from tests.support.product import Product  # noqa: E402
from tests.support.provider import Provider  # noqa: E402
from tests.support.servers import deployed, postgres, redis_server  # noqa: E402, F401


def pytest_sessionfinish(session):
    reporter = session.config.pluginmanager.get_plugin("terminalreporter")
    if os.environ.get("CI") and reporter.stats.get("skipped"):
        reporter.write_line("\nIn CI nothing may be skipped.", red=True)
        session.exitstatus = pytest.ExitCode.TESTS_FAILED


@pytest.fixture(scope="session")
def running_provider():
    with Provider() as provider:
        yield provider


@pytest.fixture
def provider(running_provider):
    running_provider.reset()
    return running_provider


@pytest.fixture
def engine(transactional_db, provider, monkeypatch):
    """The engine in this process, moved one step at a time."""
    monkeypatch.setenv("DEEPSEEK_API_KEY", Provider.KEY)
    with Engine(provider) as engine:
        yield engine


@pytest.fixture
def bank(engine):
    bank = Bank()
    engine.serve(*bank.tools)
    return bank


@pytest.fixture
def product(tmp_path):
    """The installed program, with a real Celery worker. Call `serve`."""
    with Product(tmp_path) as product:
        yield product


@pytest.fixture(scope="session")
def chromium():
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import sync_playwright

    with sync_playwright() as playwright:
        yield playwright.chromium.launch(executable_path=path, args=["--disable-background-networking"])


@pytest.fixture
def sign_in(chromium):
    """sign_in(url, name, password) gives a page in a browser of its own. A script or policy error fails the test."""
    contexts, errors = [], []

    def sign_in(url, name, password=Product.PASSWORD, **options):
        contexts.append(chromium.new_context(base_url=url, **{"viewport": {"width": 1360, "height": 900}, **options}))
        page = contexts[-1].new_page()
        page.on("pageerror", lambda error: errors.append(str(error)))
        page.on("console", lambda line: "Content Security Policy" in line.text and errors.append(line.text))
        page.goto("/login/")
        page.fill("[name=username]", name)
        page.fill("[name=password]", password)
        with page.expect_navigation():
            page.keyboard.press("Enter")
        return page

    yield sign_in
    for context in contexts:
        context.close()
    assert not errors
