import json

import pytest

from loops.actions import decisions, tasks
from loops.audit.models import Entry
from loops.models import Task
from loops.providers import wire_name
from loops.runner import agent_registry
from loops.tools.registry import load_agents
from tests.support.bank import order_call, refund_call
from tests.support.provider import answer, call, completion, propose
from tests.support.transcripts import calls, import_bytes, imported, log_line, result, says, user
from tests.support.users_pytest import run_pytest

AWKWARD = "\"\"\"'''\\\n{0}\u2028\x00\ud800 ; raise SystemExit #"
AGENTS = """
import os
from loops import Agent, Model
from tests.support.bank import Bank

bank = Bank(sensitive=["note"])
if os.environ.get("TRIPWIRE"):
    bank.on_read = bank.on_preview = bank.before_paying = lambda: os._exit(9)
my_shop = Agent("shop", model=Model("deepseek-flash", base_url="{url}"), tools=bank.tools)
"""


@pytest.fixture
def shop(engine, provider, settings, tmp_path):
    """The agents file, which is served."""
    path = tmp_path / "exported_agents.py"
    path.write_text(AGENTS.format(url=provider.url))
    settings.AGENTS = str(path)
    agent_registry.agents().update(load_agents(str(path)))
    return path


@pytest.fixture
def eventful(engine, provider, shop):
    secret = call("refund", {"order_id": "A1", "amount": 5, "note": "swordfish"})
    reads = [order_call(call_id="a"), call(AWKWARD, AWKWARD), refund_call(5000)]
    replies = propose(*reads), propose(secret, refund_call(7), order_call(call_id="a")), answer(AWKWARD)
    task = engine.run(*replies, prompt=f"swordfish {AWKWARD}")
    first, second = task.operations.order_by("id")
    decisions.reject(engine.actor("approver"), second.pk, second.digest, "Too 'much'.")
    engine.approve(first)
    provider.script.append(completion("length", None, [call("refund", '{"order_')]))
    tasks.follow_up(engine.actor("operator"), task.pk, "More.")
    assert engine.work(task).stop_reason == "truncated"
    return task


def test_an_exported_request_imports_again_with_every_call_and_result(engine, eventful):
    exported = engine.client("developer").get(f"/tasks/{eventful.pk}/export/request/")
    [stored] = import_bytes(exported.content)
    columns = ("tool", "arguments", "result__text")
    before, after = (
        list(task.proposals.order_by("pk").values_list(*columns))
        for task in (eventful, Task.objects.get(pk=stored.task_id))
    )
    assert len(after) == 7
    assert after == [
        tuple(map(eventful.stored_mask.json, row)) for row in [(wire_name(tool), *rest) for tool, *rest in before]
    ]
    assert "swordfish" not in exported.text
    assert [tool["function"]["name"] for tool in exported.json()["tools"]] == ["get_order", "refund"]
    assert json.loads(Entry.objects.get(kind="task.export", task=eventful.pk).facts)["format"] == "request"


@pytest.mark.slow
def test_an_exported_test_passes_without_any_tool_and_fails_once_the_agent_changes(engine, shop, eventful):
    client = engine.client("developer")
    broken = calls((None, "get_order", {"order_id": "A"}), ("b", "refund", {"order_id": "A", "amount": 1}))
    delegating = [
        log_line("user", "Go."),
        log_line("assistant", [{"type": "tool_use", "id": "t", "name": "Task", "input": {"prompt": "Look."}}]),
        log_line("user", "Look.", isSidechain=True),
        log_line("assistant", "Seen.", isSidechain=True),
        log_line("user", [{"type": "tool_result", "tool_use_id": "t", "content": "Seen."}]),
        log_line("assistant", "Done."),
    ]
    others = [
        imported(says("Hello."), user("Hi."), user("Hey."), broken, result("b", "NaN"), says("A."), says("B.")),
        Task.objects.get(pk=import_bytes("\n".join(map(json.dumps, delegating)).encode())[0].task_id),
        engine.run(propose(refund_call())),
        engine.run(propose(order_call(call_id="x"), order_call(call_id="x"))),
    ]
    sources = [client.get(f"/tasks/{task.pk}/export/test/?agent=shop").text for task in (eventful, *others)]
    assert "swordfish" not in sources[0]
    assert "from exported_agents import my_shop as agent" in sources[0]
    done = run_pytest(shop.parent, "\n".join(sources), TRIPWIRE="1")
    assert "5 passed" in done.stdout, done.stdout
    shop.write_text(shop.read_text().replace("bank.tools", "bank.tools[:1]"))
    done = run_pytest(shop.parent, sources[0], TRIPWIRE="1")
    assert "No write is pending" in done.stdout, done.stdout


@pytest.mark.parametrize("page", ["replay", "fork", "compare", "source", "export/request", "export/test"])
def test_the_tools_are_for_the_teams_developers_and_not_for_erased_tasks(engine, shop, page):
    task = imported(user("Hi."), team="hr")
    address = f"/tasks/{task.pk}/{page}/"
    assert engine.client("olga", "operator", teams=["hr"]).get(address).status_code == 403
    assert engine.client("developer").get(address).status_code == 404
    insider = engine.client("hanna", "developer", teams=["hr"])
    assert insider.get(address).status_code == 200
    Task.objects.update(erased_at=task.created_at)
    assert insider.get(address).status_code == 409


CHECKED = """
from datetime import date
from typing import Annotated
from pydantic import AfterValidator, BaseModel, Field
from loops import Agent, Model, write_tool

def has_check_digit(card):
    assert sum(map(int, card)) % 10 == 0
    return card

class Holder(BaseModel):
    name: str
    born: date

@write_tool(sensitive=["card", "iban", "pin", "holder", "memo"])
def charge(
    card: Annotated[str, Field(pattern="^4[0-9]{15}$"), AfterValidator(has_check_digit)],
    iban: Annotated[str, Field(pattern="^DE89-(ABCD|WXYZ)-[0-9]{8}$")],
    pin: int,
    holder: Holder,
    memo: str,
) -> dict:
    "Charge a card."
    return {"card": card}

checked = Agent("checked", model=Model("deepseek-flash", base_url="URL"), tools=[charge])
"""


@pytest.mark.slow
def test_an_exported_test_passes_where_a_sensitive_value_has_a_form(engine, provider, settings, tmp_path):
    path = tmp_path / "checked_agents.py"
    path.write_text(CHECKED.replace("URL", provider.url))
    settings.AGENTS = str(path)
    agent_registry.agents().update(load_agents(str(path)))
    secrets = {"card": "4111111111111167", "iban": "DE89-ABCD-37040044", "pin": 90210, "memo": "swordfish"}
    holder = {"name": "Demo Holder", "born": "1971-08-29"}
    charge = call("charge", secrets | {"holder": holder}, call_id="c1")  # A random id could hold the pin's digits.
    task = engine.run(propose(charge), agent="checked", prompt=str(secrets))
    engine.approve(task.operations.get())
    source = engine.client("developer").get(f"/tasks/{task.pk}/export/test/").text
    assert [value for value in (*secrets.values(), *holder.values()) if str(value) in source] == []
    done = run_pytest(tmp_path, source)
    assert "1 passed" in done.stdout, source + done.stdout
