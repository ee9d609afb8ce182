"""An exported suite gives the verdicts of the page, though its sensitive values are made up."""

import json
import random
import re
from typing import Annotated

import pytest
from pydantic import AfterValidator, Field

from loops import read_tool, write_tool
from loops.actions import suites
from loops.core.masking import HIDDEN
from loops.evals.results import results_of
from tests.support.provider import answer, call, propose

ACCOUNTS = {
    "ann": {"iban": "DE89370400440532013000", "mandate": "M-4471-K", "pin": 7351},
    "bob": {"iban": "GB82WEST12345698765432", "mandate": "M-9020-T", "pin": 2946},
}


def checked(iban):
    if not iban.isalnum() or int("".join(str(int(each, 36)) for each in iban[4:] + iban[:4])) % 97 != 1:
        raise ValueError("the check digits are wrong")
    return iban


@read_tool(sensitive=["iban", "mandate", "pin"])
def get_account(customer: str) -> dict:
    """Look up a customer's account."""
    return ACCOUNTS[customer]


@write_tool
def pay(iban: Annotated[str, AfterValidator(checked)], amount: int) -> dict:
    """Pay into an account."""
    return {}


@write_tool
def collect(mandate: Annotated[str, Field(pattern=r"^M-\d{4}-[A-Z]$")], amount: int) -> dict:
    """Collect under a mandate."""
    return {}


@write_tool
def unlock(pin: int, amount: int) -> dict:
    """Raise a card's limit."""
    return {}


FIELDS = {"pay": "iban", "collect": "mandate", "unlock": "pin"}


def model_that_writes(plan):
    """It looks up both customers, and then makes each write of the plan with the value that it was told."""

    def reply(request):
        told = [json.loads(message["content"]) for message in request["messages"] if message["role"] == "tool"]
        if not told:
            return propose(*(call("get_account", {"customer": name}) for name in ACCOUNTS))
        if len(told) == len(ACCOUNTS) + len(plan):
            return answer("Done.")
        tool, customer, amount = plan[len(told) - len(ACCOUNTS)]
        return propose(call(tool, {FIELDS[tool]: told[customer]["data"][FIELDS[tool]], "amount": amount}))

    return reply


def some_writes(chance, most):
    amounts = [5, 5, 9, "five"]
    count = chance.randint(0, most)
    return [(chance.choice(list(FIELDS)), chance.randrange(2), chance.choice(amounts)) for _ in range(count)]


@pytest.fixture
def lab(lab):
    for name in ("shop", "candidate"):
        lab.engine.serve(get_account, pay, collect, unlock, name=name)
    return lab


def recorded(lab, verb, plan):
    lab.provider.fallback = model_that_writes(plan)
    return lab.judged(verb, lab.provider.fallback)


def verdicts(lab, source, plan):
    lab.provider.fallback = model_that_writes(plan)
    return [result.verdict for result in results_of(lab.run(source))]


@pytest.mark.parametrize("seed", range(3))
def test_the_file_and_the_page_agree(lab, seed):
    chance = random.Random(seed)
    plans = [[], some_writes(chance, 2), some_writes(chance, 2)]
    suite = lab.suite(*(recorded(lab, chance.choice(["approve", "reject"]), plan) for plan in plans))
    text = "".join(suites.export(lab.developer, suite.pk))
    said = re.sub(r"\b(t|call)_[0-9a-z]{12,}", "", text)  # A random id may hold a PIN's digits.
    assert not [value for account in ACCOUNTS.values() for value in account.values() if json.dumps(value) in said]
    seen = set()
    for plan in [*plans, [("pay", 0, 5)], some_writes(chance, 3)]:
        on_the_page = verdicts(lab, suite, plan)
        assert verdicts(lab, suites.import_cases(text.encode()), plan) == on_the_page, plan
        seen.update(on_the_page)
    assert seen >= {"passed", "failed"}


def test_a_made_up_value_does_not_uncover_a_longer_secret_that_holds_it(lab):
    lab.provider.fallback = model_that_writes([])
    task = lab.judged("", lab.provider.fallback, prompt="Charge 4000 0000 0002 7351, please.")
    [line] = map(json.loads, suites.export(lab.developer, lab.suite(task).pk))
    assert "0002" not in line["messages"][0]["content"]


def test_a_write_with_the_dots_of_an_older_export_is_counted(lab):
    [line] = map(json.loads, suites.export(lab.developer, lab.suite(recorded(lab, "approve", [])).pk))
    del line["expect"]["made_up"]
    for message in line["messages"]:
        if message["role"] == "tool":
            message["content"] = json.dumps({"ok": True, "data": {"iban": HIDDEN}})
    assert verdicts(lab, suites.import_cases(json.dumps(line).encode()), [("pay", 0, 5)]) == ["failed"]
