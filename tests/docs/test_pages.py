from dataclasses import fields

import pytest

import loops
from loops.core.vocabulary import Code, Status, StopReason
from tests.docs.pages import ROOT, run_page


@pytest.mark.parametrize("page", ["docs/tools.md", "docs/providers.md"])
def test_the_examples_run(page):
    assert any(isinstance(value, loops.Agent | loops.Model) for value in run_page(page).values())


def test_the_vocabulary_and_the_budgets_are_documented():
    words = (ROOT / "docs/stop-reasons.md").read_text()
    assert [word for word in (*Status, *StopReason, *Code) if f"`{word}`" not in words] == []
    tools = (ROOT / "docs/tools.md").read_text()
    assert [field.name for field in fields(loops.Budget) if f"`{field.name}`" not in tools] == []
