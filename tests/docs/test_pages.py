import re
from dataclasses import fields

import pytest

import loops
from loops.core.vocabulary import Code, Status, StopReason
from tests.docs.pages import PAGES, ROOT, run_page


@pytest.mark.parametrize("page", ["docs/tools.md", "docs/providers.md"])
def test_the_examples_run(page):
    assert any(isinstance(value, loops.Agent | loops.Model) for value in run_page(page).values())


def test_the_vocabulary_and_the_budgets_are_documented():
    words = (ROOT / "docs/stop-reasons.md").read_text()
    assert [word for word in (*Status, *StopReason, *Code) if f"`{word}`" not in words] == []
    tools = (ROOT / "docs/tools.md").read_text()
    assert [field.name for field in fields(loops.Budget) if f"`{field.name}`" not in tools] == []


def test_every_variable_and_command_is_documented():
    manual = " ".join(page.read_text() for page in PAGES)
    source = " ".join(path.read_text() for path in (ROOT / "console").rglob("*.py"))
    assert {name for name in re.findall(r'"(COUNTERSIGN_[A-Z_]+[A-Z])"', source) if name not in manual} == set()
    listed = (ROOT / "docs/configuration.md").read_text()
    assert [
        path.stem for path in ROOT.glob("console/management/commands/[a-z]*.py") if f"`{path.stem}" not in listed
    ] == []


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_links_lead_somewhere(page):
    for target, anchor in re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", page.read_text()):
        path = page.parent / target if target else page
        assert path.exists(), target
        if anchor:
            headings = re.findall(r"^#+ (.*)", path.read_text(), re.MULTILINE)
            assert anchor in [re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings]
