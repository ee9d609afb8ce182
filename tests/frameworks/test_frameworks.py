"""The released recipes and the manual's MCP examples, in the real frameworks, against the installed program."""

import json
import re
import shutil
import subprocess

import pytest

from loops.actions import decisions
from loops.runner import agent_registry
from tests.docs.pages import ROOT, python_under
from tests.frameworks import crashes
from tests.frameworks.stage import FRAMEWORKS, PYTHON, Stage
from tests.gate.support import Desk

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PYTHON.exists(), reason="run 'make frameworks' first")]


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("stage")) as stage:
        yield stage
        verified = stage.product.command("verify")
        assert verified.returncode == 0, verified.stdout


@pytest.fixture(scope="module")
def caller(request, stage):
    with stage.caller(request.param) as caller:
        caller.framework = request.param
        yield caller


@pytest.mark.parametrize("caller", [*crashes.DURABLE, "openai_agents", "plain"], indirect=True)
def test_a_recipe_pays_for_each_step_though_the_server_reuses_its_id(stage, caller):
    stage.plan("refund", {"order_id": caller.framework, "amount": 19.99})
    caller.start(caller.framework, turns=2)
    assert json.loads(caller.finish()) == {"ok": True, "data": {"paid": "19.99"}}
    assert stage.paid(caller.framework) == 2
    [session] = stage.api.get("/tasks", params={"reference": caller.framework}).json()["items"]
    said = stage.api.get(f"/tasks/{session['id']}").json()["messages"]
    assert [each["content"] for each in said if each["role"] == "user"] == ["Please refund my order.", "And once more."]


@pytest.mark.parametrize("caller", crashes.DURABLE, indirect=True)
def test_a_crash_after_the_payment_pays_twice_only_without_the_gate(stage, caller):
    assert [crashes.recipes_payments(stage, caller, gated=gated) for gated in (False, True)] == [2, 1]


@pytest.mark.parametrize("generation", ["sdk", "client"])
def test_the_typescript_clients_connect_with_the_manuals_configuration(stage, generation):
    written = re.search(r"```json\n(.*?)```", (ROOT / "docs/gate.md").read_text(), re.DOTALL)[1]
    written = written.replace("http://127.0.0.1:8000", stage.product.url).replace("TOKEN", stage.token)
    script = [shutil.which("node"), ROOT / "tests/frameworks/client.mjs"]
    env = {"FRAMEWORKS": str(FRAMEWORKS)}
    command = [*script, generation, written.replace("/mcp", "/mcp?wait=0"), generation]
    seen = json.loads(subprocess.run(command, env=env, stdout=subprocess.PIPE, check=True, timeout=120).stdout)
    assert seen["tools"] == ["get_order", "refund", "check_request", "cancel_request"]
    assert (seen["read"]["data"]["paid"], seen["first"]["status"]) == (49, "pending")
    assert (seen["last"], stage.paid(generation)) == ({"ok": True, "data": {"paid": "19.99"}}, 1)


def test_a_gateway_in_front_of_the_git_server_commits_only_what_was_approved(engine, live_server, tmp_path):
    def git(*arguments):
        return subprocess.run(["git", "-C", tmp_path, *arguments], capture_output=True, text=True).stdout

    git("init")
    (tmp_path / "returns.md").write_text("Thirty days.")
    source, names = python_under("docs/gate.md", "A gateway in front of another MCP server"), {}
    exec(source.replace("sys.executable", repr(str(PYTHON))).replace("/srv/handbook", str(tmp_path)), names)
    agent_registry.agents()["handbook"] = names["handbook"]
    try:
        with Desk(engine, "handbook", live_server.url).with_worker() as desk:
            assert "returns.md" in desk.over_mcp("git_status", {})["data"]
            for tool, arguments in {"git_add": {"files": ["returns.md"]}, "git_commit": {"message": "Returns"}}.items():
                waiting = desk.over_mcp(tool, arguments)
                assert (waiting["status"], git("log", "--format=%s")) == ("pending", "")
                operation = desk.operation(waiting["request_id"])
                decisions.approve(engine.actor("approver"), operation.pk, operation.digest)
                assert desk.over_mcp("check_request", {"request_id": waiting["request_id"]}, wait=60)["ok"]
        assert git("log", "--format=%s") == "Returns\n"
    finally:
        names["git"].close()
