import shutil
from contextlib import ExitStack

import pytest
from django.db import connection
from hypothesis import HealthCheck
from hypothesis import settings as hypothesis_settings

hypothesis_settings.register_profile(
    "seeded", derandomize=True, deadline=None, database=None, suppress_health_check=list(HealthCheck)
)
hypothesis_settings.load_profile("seeded")

pytest.register_assert_rewrite("tests.support")

from tests.support import database  # noqa: E402
from tests.support.bank import Bank  # noqa: E402
from tests.support.browser import close_context  # noqa: E402
from tests.support.engine import Engine  # noqa: E402
from tests.support.product import Product  # noqa: E402
from tests.support.provider import Provider  # noqa: E402
from tests.support.servers import deployed, postgres, redis_server  # noqa: E402, F401
from tests.support.web import live_server  # noqa: E402, F401

pytest_plugins = ["tests.support.selection"]


@pytest.fixture(scope="session")
def django_db_setup(django_test_environment, django_db_blocker):
    """In place of pytest-django's own. Gives the function that resets the database."""
    with ExitStack() as stack:
        with django_db_blocker.unblock():
            reset = stack.enter_context(
                database.on_sqlite() if connection.vendor == "sqlite" else database.on_postgresql()
            )
        yield reset
        with django_db_blocker.unblock():
            stack.close()


@pytest.fixture
def transactional_db(django_db_setup, django_db_blocker):
    """In place of pytest-django's own, which flushes the tables and runs Django's post-migrate work for each test."""
    with django_db_blocker.unblock():
        yield
        django_db_setup()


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


@pytest.fixture(scope="module")
def chromium():
    """Playwright holds this thread's event loop while it is open, so it must not outlast the file that uses it."""
    path = shutil.which("chromium") or shutil.which("chromium-browser") or shutil.which("google-chrome")
    if not path:
        pytest.skip("there is no chromium on PATH")
    from playwright.sync_api import expect, sync_playwright

    expect.set_options(timeout=30_000)  # The default of five seconds is too short for a busy machine.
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
    during_the_test = list(errors)
    for context in contexts:
        close_context(context)
    assert not during_the_test
