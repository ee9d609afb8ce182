"""The installed program: the command, and a run on a real worker that is killed."""

import json
import re
import threading
from xml.etree import ElementTree

import httpx
import pytest

from tests.docs.pages import ROOT
from tests.evals.lab import refund
from tests.support.forms import submit_to
from tests.support.product import eventually
from tests.support.provider import answer

AGENTS = """
import os
from decimal import Decimal
from loops import Agent, Model, write_tool

@write_tool(self_approval=True)
def refund(order_id: str, amount: Decimal) -> dict:
    "Refund an order."
    print("paying")
    return {}

model = Model("deepseek-flash", base_url=os.environ["PROVIDER_URL"])
support = Agent("support", model=model, tools=[refund], instructions="Be careful.")
"""


def obedient(request):
    """It refunds 60, unless its instructions say to be generous."""
    if request["messages"][-1]["role"] == "tool":
        return answer("Done.")
    return refund(600 if "generous" in request["messages"][0]["content"] else 60)


@pytest.fixture
def short_leases(product):
    """Only for a test that waits for a lease to end. On a slow machine, a living process can lose so short a one."""
    product.env["COUNTERSIGN_LEASE_SECONDS"] = "4"


@pytest.fixture
def served(product, provider):
    """A server with one task, whose refund was approved. Gives the task's id and a signed-in browser."""
    provider.fallback = obedient
    product.write_agents(AGENTS, provider)
    product.add_user("dev", "developer", "approver")
    product.serve()
    api = product.api("dev")
    task = api.post("/tasks", json={"agent": "support", "prompt": "Refund \x1b[2JA1."}).json()["id"]
    [operation] = eventually(lambda: api.get("/operations").json()["items"])
    api.post(f"/operations/{operation['id']}/approve", json={"digest": operation["digest"]})
    eventually(lambda: api.get(f"/tasks/{task}").json()["status"] == "completed")
    with httpx.Client(base_url=product.url, trust_env=False, follow_redirects=True, timeout=60) as browser:
        submit_to(browser, "/login/", username="dev", password=product.PASSWORD)
        submit_to(browser, f"/evals/add/?task={task}", name="refunds", chosen="1")
        yield task, browser


def test_the_command_tests_its_own_version_of_the_agent_and_not_the_servers(product, served):
    task, browser = served
    done = product.command("eval", "support", "--suite", "refunds", "--json")
    assert (done.returncode, json.loads(done.stdout)["passed"], "1/1" in done.stderr) == (0, 1, True)
    product.write_agents(AGENTS.replace("careful", "generous"))
    done = product.command("eval", "support", "--last", "5", "--repeat", "3")
    assert (done.returncode, "\x1b" in done.stdout) == (1, False)
    assert f"FAILED {task} turn 1, passed 0 of 3 tries" in done.stdout
    assert "different refund: amount is 600; 60 was approved" in done.stdout
    assert "0 of 1 passed" in browser.get(done.stdout.split()[-1]).text
    assert product.log.count("paying") <= 1 and "paying" not in done.stderr
    for flags, problem in [
        (["--last", "5", "--of", "nobody"], "no case to run"),
        (["--task", "t_0"], "no task 't_0'"),
        (["--suite", "other"], "The suites are: refunds"),
        (["--file", "absent.jsonl"], "absent.jsonl: No such file"),
    ]:
        done = product.command("eval", "support", *flags)
        assert (done.returncode, problem in done.stderr) == (2, True), done.stderr


def test_the_manuals_ci_step_needs_no_database(product, served, provider):
    (product.folder / "evals").mkdir()
    (product.folder / "evals/refunds.jsonl").write_bytes(served[1].get("/evals/suites/1/export/").content)
    product.kill()
    product.env["DATABASE_URL"] = "this is no address"
    step = re.search(r"run: countersign (eval .*)", (ROOT / "docs/evals.md").read_text())[1].split()
    priced = AGENTS.replace('"deepseek-flash",', '"deepseek-flash", prices={"input": 1, "output": 1},')
    for agents, code, failures in ((priced, 0, 0), (priced.replace("careful", "generous"), 1, 1)):
        product.write_agents(agents)
        done = product.command(*step)
        assert done.returncode == code, done.stderr
        [case] = ElementTree.parse(product.folder / step[-1]).findall(".//testcase")
        assert (case.get("name"), len(case.findall("failure"))) == (f"{served[0]} turn 1", failures)


def test_a_run_survives_a_kill(product, short_leases, served, provider):
    browser, asked, killed = served[1], threading.Event(), threading.Event()
    provider.script += [obedient, obedient, lambda request: (asked.set(), killed.wait(60), answer("Lost."))[-1]]
    address = submit_to(browser, "/evals/suites/1/run/", agent="support", repeat=3).url
    assert asked.wait(60)
    product.kill()
    killed.set()
    product.serve()
    page = eventually(lambda: "Cancel the run" not in (text := browser.get(address).text) and text)
    assert "1 of 1 passed" in page and "3 of 3 tries" in page
