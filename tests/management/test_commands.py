import json
import signal
import socket
import threading

import pytest

from tests.support.product import eventually
from tests.support.provider import answer, call, http_error, propose

AGENTS = '''
import os, pathlib, time
from loops import Agent, Context, Model, read_tool, write_tool

@read_tool
def whoami(ctx: Context) -> dict:
    """Say who asks."""
    return {"user": ctx.user, "data": ctx.data}

@write_tool(self_approval=True)
def pay(ctx: Context, seconds: int) -> dict:
    """Pay, slowly."""
    with open("ledger", "a") as ledger:
        print(ctx.operation_id, file=ledger)
    time.sleep(seconds)
    return {}

shop = Agent("shop", model=Model("deepseek-flash", base_url=os.environ["PROVIDER_URL"]), tools=[whoami, pay])
'''


@pytest.fixture
def shop(product, provider):
    product.write_agents(AGENTS, provider)
    return product


def test_run_shows_the_rounds_and_keeps_the_models_text_harmless(shop, provider):
    shop.add_user("asker", "operator")
    provider.script += [propose(call("whoami", {}), call("nope", {})), answer("\x1b[2JHello.")]
    done = shop.command("run", "shop", "Who am I?", "--user", "asker", "--context", '{"id": 7}')
    assert done.returncode == 0, done.stderr
    assert 'succeeded {"user": "asker", "data": {"id": 7}}' in done.stdout
    assert "refused UNKNOWN_TOOL" in done.stdout
    assert "\\x1b[2JHello." in done.stdout


def test_run_returns_when_a_person_is_needed_and_fails_when_stopped(shop, provider):
    provider.script += [http_error(503), propose(call("pay", {"seconds": 0})), http_error(401)]
    waiting = shop.command("run", "shop", "Pay.", "--json")
    assert (waiting.returncode, json.loads(waiting.stdout)["status"]) == (0, "awaiting_approval")
    stopped = shop.command("run", "shop", "Pay.")
    assert (stopped.returncode, "Stopped: provider_auth" in stopped.stdout) == (1, True)
    assert "Try: Read its message. Correct the key" in stopped.stdout


def test_run_shows_what_a_tool_raised_without_its_sensitive_values(product, provider):
    broken = AGENTS.replace("whoami(ctx: Context)", "whoami(card: str)").replace('{"user": ctx.user,', "{1: {}[card],")
    product.write_agents(broken.replace("@read_tool", '@read_tool(sensitive=["card"])'), provider)
    provider.script += [propose(call("whoami", {"card": "4111-9921"})), answer("It failed.")]
    done = product.command("run", "shop", "Who am I?", "--json")
    assert json.loads(done.stdout)["answer"] == "It failed."
    assert "Round 1, whoami:\nTraceback" in done.stderr and "KeyError" in done.stderr
    assert "4111-9921" not in done.stderr


@pytest.mark.parametrize(
    ("source", "problem"),
    [
        ("import nowhere", "agents.py, line 1: ModuleNotFoundError"),
        ("def broken(:", "SyntaxError"),
        (AGENTS.replace("seconds: int", "seconds"), "Tool 'pay': parameter 'seconds' has no type annotation"),
        (AGENTS.replace("base_url", "api_key_env='OTHER_KEY', base_url"), "agent 'shop' needs an API key in OTHER_KEY"),
        ("x = 1", "no Agent"),
    ],
    ids=["import", "syntax", "untyped", "key", "empty"],
)
def test_a_broken_agents_file_is_named_at_start_and_by_check(product, provider, source, problem):
    product.write_agents(source, provider)
    for command in (["serve", "--port", product.port], ["check"]):
        done = product.command(*command)
        assert (done.returncode, problem in done.stderr, "agents.py" in done.stderr) == (1, True, True), done.stderr
        assert "Traceback" not in done.stderr


def test_check_warns_of_a_write_without_hooks(shop):
    done = shop.command("check")
    assert done.returncode == 0
    assert all(f"'pay' has no {hook} hook" in done.stderr for hook in ("preview", "reconcile"))


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        (["adduser", "x", "--role", "operator", "--password-stdin"], "too short"),
        (["adduser", "x", "--role", "operator"], "--password-stdin"),
        (["token", "nobody"], "There is no Countersign data"),
        (["run", "nope", "Hi"], "It has: shop"),
        (["run", "shop", "Hi", "--context", "[]"], "one JSON object"),
        (["serve", "--demo", "--host", "0.0.0.0"], "loopback only"),
    ],
    ids=lambda value: value[0] if isinstance(value, list) else "",
)
def test_a_mistake_gets_one_clear_line(shop, arguments, problem):
    done = shop.command(*arguments, stdin="abc\n")
    assert (done.returncode, problem in done.stderr, done.stderr.count("\n")) == (1, True, 1), done.stderr


def test_a_port_in_use_is_named(product):
    with socket.create_server(("127.0.0.1", product.port)):
        assert "Try another --port" in product.command("serve", "--port", product.port).stderr


def test_probe_reports_what_works_and_advises_on_what_does_not(shop, provider):
    provider.script += [propose(call("lookup_stock", {"sku": "A100"})), lambda r: answer(r["messages"][-1]["content"])]
    assert shop.command("probe", "shop").returncode == 0
    # The agent's own tools are offered only in the last request, whose reply is never acted on.
    assert ["whoami" in json.dumps(request) for request in provider.requests] == [False, False, True]
    provider.script.append(http_error(402))
    broke = shop.command("probe", "shop")
    assert (broke.returncode, "Top it up" in broke.stdout) == (1, True)


def test_ctrl_c_hands_back_a_task_that_waits_for_the_model(shop, provider):
    server, release = shop.serve(), threading.Event()
    assert "countersign adduser" in shop.log
    shop.add_user("asker", "operator")
    provider.script.append(lambda request: release.wait())
    api = shop.api("asker")
    task_id = api.post("/tasks", json={"agent": "shop", "prompt": "Hi"}).json()["id"]
    eventually(lambda: provider.requests)
    server.send_signal(signal.SIGINT)
    assert (server.wait(60), "still held" in shop.log, "Traceback" in shop.log) == (0, False, False)
    release.set()
    shop.serve()
    eventually(lambda: api.get(f"/tasks/{task_id}").json()["answer"] == "Done.")


@pytest.mark.quick
def test_a_server_killed_after_paying_does_not_pay_again(shop, provider):
    shop.env["COUNTERSIGN_LEASE_SECONDS"] = "2"
    shop.add_user("both", "operator", "approver")
    shop.serve()
    provider.script.append(propose(call("pay", {"seconds": 20})))
    api = shop.api("both")
    task_id = api.post("/tasks", json={"agent": "shop", "prompt": "Pay."}).json()["id"]
    [operation] = eventually(lambda: api.get("/operations").json()["items"])
    api.post(f"/operations/{operation['id']}/approve", json={"digest": operation["digest"]})
    eventually(lambda: (shop.folder / "ledger").exists() and (shop.folder / "ledger").read_text())
    shop.kill()
    shop.serve()
    eventually(lambda: api.get(f"/tasks/{task_id}").json()["status"] == "needs_reconciliation")
    api.post(f"/operations/{operation['id']}/settle", json={"happened": True, "evidence": "The ledger."})
    eventually(lambda: api.get(f"/tasks/{task_id}").json()["status"] == "completed")
    assert (shop.folder / "ledger").read_text().split() == [operation["id"]]
