"""The rules as text, their versions in the log, and the pages that show them."""

import functools
from dataclasses import dataclass
from decimal import Decimal
from types import SimpleNamespace

import pytest

from loops import Approvers
from loops.audit.models import Entry, RulesVersion
from loops.audit.verify import verify
from loops.runner import agent_registry
from loops.tools import rulebook
from tests.audit.books import Till

LIMITS = {"EUR": 500, "JPY": Decimal("80000")}
CONFIGURED = SimpleNamespace(free=10, key="sk-private", extra={"most": 77, "key": "sk-private"})
FINANCE = [Approvers("finance", count=2)]


def is_free(amount):
    return amount <= CONFIGURED.free and CONFIGURED.key


def by_table(order_id, amount, currency, ceiling=9000):
    if is_free(amount):
        return 0
    return FINANCE if amount > min(LIMITS[currency], ceiling, CONFIGURED.extra["most"]) else 1


def deploy(engine, limit):
    """As a process does that starts with this two-person limit."""
    till = Till(engine)

    @till.tool.approvals
    def how_many(order_id, amount, currency):
        return 2 if amount > limit else 1

    agent_registry.record_rules()
    return till


def changes():
    return [entry.said["digest"] for entry in Entry.objects.filter(kind="rules.change").order_by("number")]


def test_the_rules_hold_the_numbers_that_a_hook_names_and_no_text(engine):
    Till(engine).tool.approvals(functools.partial(by_table, ceiling=7000))
    text = agent_registry.rules().text
    for line in (
        "service_reference: id",
        "def is_free(amount):",
        "# LIMITS = {'EUR': 500, 'JPY': Decimal('80000')}",
        "# CONFIGURED.free = 10",
        "# FINANCE = [Approvers(groups=('finance',), count=2",
        "# CONFIGURED.extra['most'] = 77",
        "# ceiling = 7000",
    ):
        assert line in text
    assert "sk-private" not in text


@dataclass
class Tier:
    group: str
    limit: int


@pytest.mark.parametrize(
    "table_with",
    [
        lambda limit: {"EUR": limit, "JPY": None},
        lambda limit: {"EUR": {"limit": limit, "key": "sk-private"}},
        lambda limit: [(limit, "sk-private")],
        lambda limit: {"EUR": Tier("sk-private", limit)},
    ],
)
def test_a_limit_counts_though_its_table_holds_more_than_numbers(table_with):
    def described(table):
        return rulebook._describe_hook(lambda currency: table[currency])

    before, after = described(table_with(500)), described(table_with(5000))
    assert before != after and "5000" in after and "sk-private" not in after


def test_of_a_table_of_settings_only_what_the_hook_looks_up_is_written_down():
    config = {"free": 10, "most": 77, "pin": 4711.0815, "key": "sk-private"}

    def hook(amount):
        return 0 if amount < config["free"] else 1 + (amount > config.get("most", 0))

    text = rulebook._describe_hook(hook)
    assert "# config['free'] = 10" in text and "# config.get('most', 0) = 77" in text and "4711.0815" not in text


def test_only_other_rules_are_logged_and_a_return_to_earlier_ones_is_too(engine):
    for limit in (500, 500, 5000, 500):
        deploy(engine, limit)
    first, second, third = changes()
    assert first == third != second
    assert verify().problems == []


def test_an_operation_names_the_rules_that_last_judged_it_and_its_receipt_links_there(engine):
    operation = deploy(engine, 500).pending("20")
    assert operation.rules == changes()[0]
    deploy(engine, 5000)
    assert (engine.approve(operation).state, operation.rules) == ("succeeded", changes()[1])
    deploy(engine, 6000)
    auditor, number = engine.client("auditor"), Entry.objects.get(facts__contains=changes()[1], kind="rules.change").pk
    assert f"/audit/rules/?before={number + 1}" in auditor.get(f"/audit/operations/{operation.pk}/").text
    page = auditor.get(f"/audit/rules/?before={number + 1}").text
    assert "# limit = 500</del>" in page and "# limit = 5000</ins>" in page
    assert "limit = 6000" not in page.split("<section")[2]
    assert "agent shop · write pay" in page
    assert "# limit = 6000" in auditor.get("/agents/").text


def test_an_admin_blanks_a_version_on_the_record(engine):
    deploy(engine, 31337), deploy(engine, 500)
    assert engine.client("auditor").post("/agents/rules/", {"digest": changes()[0]}).status_code == 403
    engine.client("admin").post("/agents/rules/", {"digest": changes()[0]})
    page = engine.client("auditor").get("/audit/rules/").text
    assert "= 31337" not in page and "admin blanked its text" in page
    deploy(engine, 31337)
    assert (RulesVersion.objects.get(pk=changes()[0]).text, verify().problems) == ("", [])


@pytest.mark.parametrize("text", ["", "agent shop", None])
def test_a_version_that_was_altered_or_removed_is_noticed(engine, text):
    deploy(engine, 500)
    if text is None:
        RulesVersion.objects.all().delete()
    else:
        RulesVersion.objects.update(text=text)
    assert "rules of entry 1" in verify().problems[0]
