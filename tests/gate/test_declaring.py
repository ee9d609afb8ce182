"""An external agent beside the others, and the tokens that reach it alone."""

import pytest
from django.test import Client

from loops import Agent, ExternalAgent, Model, read_tool, write_tool
from loops.actions import access, accounts
from loops.actions.errors import Forbidden, Invalid, NotFound
from loops.audit.verify import verify
from loops.models import SYSTEM, Token
from loops.runner import agent_registry
from tests.support.provider import answer


@write_tool(by_caller=True)
def ship(order_id: str) -> dict:
    """Ship an order."""


@read_tool
def check_request(request_id: str) -> dict:
    """Look up a request."""


@pytest.mark.parametrize(
    ("declare", "problem"),
    [
        (lambda: Agent("a", model=Model("deepseek-flash"), tools=[ship]), "only an ExternalAgent has a caller"),
        (lambda: ExternalAgent("a b"), "its name must be"),
        (lambda: ExternalAgent("a", tools=[check_request]), "is taken"),
        (lambda: ExternalAgent("a", upstream="127.0.0.1"), "upstream must be"),
        (lambda: ExternalAgent("a", upstream="http://me:secret@127.0.0.1"), "no credentials"),
        (lambda: ExternalAgent("a", upstream="http://127.0.0.1", api_key_env="sk-123"), "not the key"),
        (lambda: ExternalAgent("a", api_key_env="KEY"), "needs an upstream"),
    ],
)
def test_a_declaration_that_makes_no_sense_fails(declare, problem):
    with pytest.raises(ValueError, match=problem):
        declare()


@pytest.fixture
def served(engine, bank):
    for name, team in {"desk": None, "other": None, "billing": "billing"}.items():
        agent_registry.agents()[name] = ExternalAgent(name, tools=[ship], team=team)


def test_it_starts_no_task_and_pages_that_need_a_model_leave_it_out(engine, served):
    refused = engine.api("operator").post("/api/v1/tasks", {"agent": "desk", "prompt": "Hi"}, "application/json")
    assert refused.status_code == 422 and "runs elsewhere" in refused.json()["detail"]
    task, browser = engine.run(answer("Hello.")), engine.client("developer")
    for path in ("/tasks/new/", f"/tasks/{task.pk}/fork/", f"/tasks/{task.pk}/replay/"):
        page = browser.get(path)
        assert page.status_code == 200 and 'value="desk"' not in page.text


def test_a_token_for_one_agent_reaches_nothing_else(engine, served):
    account = engine.actor("dana", "developer", "approver", "auditor").account
    secret = accounts.issue_token(SYSTEM, account, may_decide=False, agent="desk")
    narrow = accounts.authenticate_token(secret)
    assert access.find_external_agent(narrow, "desk").name == "desk"
    for name in ("other", "shop", ""):
        with pytest.raises(Forbidden, match="only the routes of the agent 'desk'"):
            access.find_external_agent(narrow, name)
    api = Client(headers={"Authorization": f"Bearer {secret}"})
    assert [api.get(f"/api/v1/{path}").status_code for path in ("tasks", "operations")] == [403, 403]
    assert verify().problems == []
    Token.objects.update(only_agent="")
    assert "only_agent" in verify().problems[0]


def test_a_caller_needs_the_role_and_the_team(engine, served):
    with pytest.raises(Forbidden):
        access.find_external_agent(engine.actor("approver"), "desk")
    for name in ("billing", "shop", "absent"):
        with pytest.raises(NotFound):
            access.find_external_agent(engine.actor("operator"), name)


@pytest.mark.parametrize(("agent", "may_decide"), [("desk", True), ("shop", False), ("a b", False)])
def test_a_token_that_makes_no_sense_is_not_issued(engine, served, agent, may_decide):
    with pytest.raises(Invalid):
        accounts.issue_token(SYSTEM, engine.actor("operator").account, may_decide=may_decide, agent=agent)
    assert not Token.objects.exists()


def test_an_admin_issues_one_on_the_accounts_page(engine, served):
    account = engine.actor("operator").account
    form = {"action": "token", "name": "helpdesk", "days": "90", "agent": "desk"}
    assert "Only desk" in engine.client("admin").post(f"/accounts/{account.pk}/", form, follow=True).text
