"""The TypeScript client, installed from its package far from this checkout, against the real server."""

import json
import os
import subprocess

import pytest

from console.pages.agents.connect_lines import lines_for
from countersign_client.call_ids import call_id
from loops.actions import accounts
from loops.models import SYSTEM
from loops.runner import agent_registry
from tests.docs.pages import ROOT, blocks_of
from tests.frameworks.stage import FRAMEWORKS
from tests.gate.support import Desk, Shop
from tests.support.product import free_port

PACKAGE = next(FRAMEWORKS.glob("countersign-client-*.tgz"), None)
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PACKAGE, reason="run 'make frameworks' first")]


@pytest.fixture(scope="module")
def project(tmp_path_factory):
    folder = tmp_path_factory.mktemp("project")
    (folder / "package.json").write_text('{"type": "module"}')
    subprocess.run(["npm", "install", "--offline", "--no-audit", "--silent", PACKAGE], cwd=folder, check=True)
    return folder


def run(project, *command, **variables):
    done = subprocess.run(command, cwd=project, env=os.environ | variables, capture_output=True, text=True, timeout=600)
    assert done.returncode == 0, done.stdout + done.stderr
    return done.stdout


def test_it_brings_no_other_package(project):
    assert [each.name for each in project.glob("node_modules/[!.]*")] == ["countersign-client"]


def test_it_makes_the_same_call_id_as_python(project):
    messages = [{"content": 'Grüße "😀" \\ \n \x00 \x7f \u2028 \ud800'}, {"tool_calls": [{"id": "call_0"}]}]
    script = f"""
        import {{ callId }} from "countersign-client";
        console.log(await callId({json.dumps(messages)}, 0, "call_0"));
    """
    assert run(project, "node", "--input-type=module", "-e", script).strip() == call_id(messages, 0, "call_0")


def test_a_decision_is_delivered_though_the_model_is_away_for_hours(project):
    script = """
        import { follow } from "./node_modules/countersign-client/dist/adapters/following.js";

        let hours = 0;
        globalThis.setTimeout = (wake, milliseconds) => void setImmediate(wake, (hours += milliseconds / 3_600_000));
        const page = { items: [{ session: "7" }], next: "1" };
        const client = { ready: (cursor) => (cursor ? new Promise(() => {}) : page) };
        follow(client, async (session) => {
          if (hours < 12) throw new Error("The model is away.");
          console.log(session, "Refunded.");
        });
    """
    assert run(project, "node", "--input-type=module", "-e", script) == "7 Refunded.\n"


def test_its_own_tests_pass_and_the_examples_work(project, engine, live_server, settings):
    settings.REQUEST_BYTES, settings.PUBLIC_URL = 100_000, live_server.url
    shop = Shop().serve()
    approver = accounts.issue_token(SYSTEM, engine.actor("approver").account, may_decide=True)
    (project / "client.test.js").write_text((ROOT / "tests/frameworks/typescript_client.mjs").read_text())
    with Desk(engine).with_worker() as desk:
        server = {"COUNTERSIGN_URL": live_server.url, "CLOSED_URL": f"http://127.0.0.1:{free_port()}"}
        said = run(project, "node", "client.test.js", COUNTERSIGN_TOKEN=desk.token, APPROVER_TOKEN=approver, **server)
        [pasted] = [each.code for each in lines_for(agent_registry.agents()["desk"]) if "TypeScript" in each.title]
        (project / "pasted.js").write_text(pasted)
        assert "ok: true" in run(project, "node", "pasted.js", COUNTERSIGN_TOKEN=desk.token, NO_COLOR="1")
        (project / "readme.js").write_text(blocks_of("clients/typescript/README.md", "js")[0])
        assert "'pending'" in run(project, "node", "readme.js", COUNTERSIGN_TOKEN=desk.token, **server)
    assert [order for _, order, _ in shop.ledger] == ["paid"], said
