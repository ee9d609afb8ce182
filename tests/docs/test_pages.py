"""The manual's lists are complete, and its links hold."""

import re
from dataclasses import fields
from importlib import import_module

import pytest
from django.test import Client

import loops
from loops.audit.history import FLAGS
from loops.core.vocabulary import Code, State, Status, StopReason
from loops.outbox.models import Event
from tests.docs import tables
from tests.docs.pages import PAGES, ROOT, run_page, text_of


def missing(page, words):
    assert words
    return [word for word in words if f"`{word}`" not in text_of(f"docs/{page}.md")]


@pytest.mark.parametrize("page", ["docs/tools.md", "docs/providers.md", "docs/evals.md", "docs/recording.md"])
def test_the_examples_run(page):
    assert any(isinstance(value, loops.Agent | loops.ExternalAgent | loops.Model) for value in run_page(page).values())


def test_the_vocabulary_and_the_options_are_documented():
    assert missing("stop-reasons", [*Status, *State, *StopReason, *Code]) == []
    assert missing("tools", [field.name for field in (*fields(loops.Budget), *fields(loops.Context))]) == []
    assert missing("providers", [field.name for field in fields(loops.Model)]) == []
    assert missing("webhooks", set(Event.values) - {Event.REMINDER}) == []  # A reminder is only a notification.


def test_every_flag_of_the_audit_page_is_documented():
    assert [label for label in FLAGS.values() if f"| {label} |" not in text_of("docs/audit.md")] == []


def test_the_generated_tables_are_current():
    manual = "".join(page.read_text() for page in PAGES)
    assert [name for name in tables.TABLES if f"<!-- generated: {name} -->" not in manual] == []
    assert tables.renewed(manual) == manual, "Run `python -m tests.docs.tables`."


def test_every_variable_is_documented():
    manual = " ".join(page.read_text() for page in PAGES)
    source = " ".join(path.read_text() for path in (ROOT / "console").rglob("*.py"))
    assert {name for name in re.findall(r'"(COUNTERSIGN_[A-Z_]+[A-Z])"', source) if name not in manual} == set()


def test_every_route_and_metric_is_documented(transactional_db, settings):
    def plain(path):
        return re.sub(r"\{\w+\}|\b(ID|NAME|N)\b", "*", path.removeprefix("/api/v1"))

    listed = re.findall(r"`(GET|POST) (/[^` ]+)`", text_of("docs/api.md") + text_of("docs/gate.md"))
    paths = Client().get("/api/v1/openapi.json").json()["paths"]
    served = {(method.upper(), plain(path)) for path in paths for method in paths[path] if "/pictures/" not in path}
    assert {(method, plain(path)) for method, path in listed} == served

    settings.METRICS_TOKEN = "secret"
    metrics = Client().get("/metrics", headers={"Authorization": "Bearer secret"}).text
    assert missing("operations", re.findall(r"^# TYPE (\w+)", metrics, re.MULTILINE)) == []


@pytest.mark.parametrize("module", ["countersign_client", "loops", "loops.client", "loops.mcp", "loops.testing"])
def test_the_public_names_are_those_listed(module):
    row = re.search(rf"^\| `{module}` \| (.*) \|$", text_of("docs/public-surface.md"), re.MULTILINE)[1]
    assert re.findall(r"`(\w+)`", row) == sorted(import_module(module).__all__)


def test_the_readme_leads_to_every_page():
    assert [page.name for page in PAGES[1:] if f"(docs/{page.name})" not in text_of("README.md")] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
