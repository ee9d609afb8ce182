"""What people read of a session, and the lines that the Agents page gives a developer."""

import json
import os
import subprocess

import pytest

from console.pages.agents.connect_lines import lines_for
from loops.actions import tasks
from loops.models import Message, Proposal
from loops.runner import agent_registry
from tests.support.pages import words

SAID = [("user", "My <b>lamp</b> broke."), ("assistant", "Shall I refund 10?"), ("user", "Yes.")]
MESSAGES = [{"role": role, "content": text} for role, text in SAID]


@pytest.fixture
def read(engine):
    client = engine.client("reader", "approver", "auditor", "developer", "operator")

    def read(path):
        response = client.get(path)
        assert response.status_code == 200, path
        return words(response)

    return read


def test_the_approver_and_the_auditor_learn_who_asked_and_whose_report_they_read(desk, read):
    operation = desk.operation(desk.refund("c1", messages=MESSAGES, on_behalf_of="dana"))
    request = read(f"/approvals/{operation.pk}/")
    assert "desk, an outside agent asked by service, for dana" in request
    assert "as the caller reports it" in request
    assert "Customer My <b>lamp</b> broke. Assistant Shall I refund 10? Customer Yes." in request
    receipt = read(f"/audit/operations/{operation.pk}/")
    assert "desk, an outside agent" in receipt and "Its call id c1" in receipt
    assert "The caller reported that its model wrote" in receipt
    assert "desk (outside)" in read("/audit/")


def test_a_sessions_page_has_the_four_columns_and_no_model_of_ours(engine, desk, read):
    session = desk.session(desk.ask("c1", "get_order", {"order_id": "A1"}, messages=MESSAGES))
    page = read(f"/tasks/{session.pk}/")
    assert "Assistant proposal Validation decision Tool result Stop reason" in page
    assert "Assistant Reported by the caller" in page and "The session is open" in page
    assert not [word for word in ("Asking the model", "Working", "Tokens", "Input and reply") if word in page]
    engine.pass_time(1801)
    desk.work()
    assert "The session has ended" in read(f"/tasks/{session.pk}/")
    desk.refund("c2")
    tasks.cancel(desk.actor, session.pk)
    assert "The session was stopped" in read(f"/tasks/{session.pk}/")


def test_a_write_that_the_caller_runs_says_whose_turn_it_is(desk, read):
    operation = desk.operation(call := desk.approved_shipment())
    pages = f"/approvals/{operation.pk}/", f"/tasks/{operation.task_id}/"
    assert all("not claimed yet" in read(path).lower() for path in pages)
    desk.claim(call)
    assert all("the outside agent’s report" in read(path) for path in pages)
    assert "Claimed by the outside agent" in read(f"/audit/operations/{operation.pk}/")


@pytest.mark.parametrize("page", ["replay", "fork", "compare", "export/request", "export/test", "rounds/1"])
def test_the_debuggers_pages_take_a_session(engine, desk, page):
    engine.serve()
    desk.approve(call := desk.refund("c1", messages=MESSAGES))
    response = engine.client("developer").get(f"/tasks/{desk.session(call).pk}/{page}/", follow=True)
    assert response.status_code == 200, words(response)


def test_only_an_external_agent_has_lines_to_connect_with(engine, shop, read):
    engine.serve(*shop.tools[:1])
    page = read("/agents/")
    assert "/agents/desk/mcp" in page and "--agent desk" in page and "--agent shop" not in page


def test_the_lines_to_paste_work_as_they_stand(live, monkeypatch, settings):
    settings.PUBLIC_URL = live.url
    _, python, _, mcp, curl, *_ = (lines.code for lines in lines_for(agent_registry.agents()["desk"]))
    monkeypatch.setenv("COUNTERSIGN_TOKEN", live.token)
    exec(python, pasted := {})
    pasted["gate"].close()
    answered = subprocess.run(curl, shell=True, env=os.environ | {"no_proxy": "*"}, capture_output=True, check=True)
    assert json.loads(answered.stdout)["result"]["ok"]
    assert sorted(Proposal.objects.values_list("call_id", "result__outcome")) == [
        ("curl-1", "succeeded"),
        ("python-1", "succeeded"),
    ]
    assert Message.objects.get().text == "What the customer wrote."
    assert json.loads(mcp)["mcpServers"]["desk"]["url"] == f"{live.url}/agents/desk/mcp"


def test_the_lines_name_the_agents_team_and_reach_its_upstream(engine, shop, settings, monkeypatch):
    settings.PUBLIC_URL = "http://127.0.0.1:1"
    shop.serve(team="billing", upstream="http://127.0.0.1:2")
    token, *_, openai, anthropic, _ = (lines.code for lines in lines_for(agent_registry.agents()["desk"]))
    assert "adduser desk-service --role operator --team billing --no-password" in token
    monkeypatch.setenv("COUNTERSIGN_TOKEN", "secret")
    for code, path in ((openai, "/agents/desk/v1"), (anthropic, "/agents/desk")):
        exec(code, pasted := {})
        assert (pasted["client"].base_url.path.rstrip("/"), pasted["client"].api_key) == (path, "secret")
