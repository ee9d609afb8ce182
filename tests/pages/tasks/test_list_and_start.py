import re
from datetime import UTC, datetime

import pytest

from console.pages.tasks import filters, listing
from loops import Agent, ToolError
from loops.insight.models import Finding
from loops.models import Task
from loops.providers import ScriptedModel
from loops.runner import agent_registry
from tests.support.bank import order_call, raises, refund_call
from tests.support.pages import words
from tests.support.provider import answer, call, completion, propose


def listed(response):
    return re.findall(r'<tr id="(t_\w+)"', response.text)


def test_paging_back_from_a_day_lists_each_task_once_by_its_start(engine, bank, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    days = {engine.start().pk: day for day in (3, 1, 9, 3, 3, 2)}
    for task, day in days.items():
        Task.objects.filter(pk=task).update(created_at=datetime(2020, 5, day, tzinfo=UTC))
    client, found = engine.client("auditor"), [""]
    while page := listed(client.get(f"/tasks/?until=2020-05-08&before={found[-1]}")):
        found += page
    assert found[1:] == sorted((task for task in days if days[task] < 9), key=lambda task: (days[task], task))[::-1]


def test_paging_back_from_a_day_goes_on_after_a_task_that_is_gone(engine, bank):
    older, last, _ = sorted(engine.start().pk for _ in range(3))
    assert listed(engine.client("auditor").get(f"/tasks/?until=2999-01-01&before={last}0")) == [last, older]


@pytest.mark.parametrize("newest", [1, 2000])
def test_each_filter_finds_its_tasks(engine, bank, monkeypatch, newest):
    monkeypatch.setattr(filters, "_NEWEST", newest)
    engine.serve(*bank.tools, name="other")
    bank.after_paying = raises(OSError())
    read = engine.run(propose(order_call(), call("nope", {})), answer("Done."), reference="T-1")
    cut = engine.run(completion("length", "Half"), agent="other")
    unknown = engine.run(propose(order_call(), refund_call()))
    engine.approve(unknown.operations.get())
    Task.objects.filter(pk=cut.pk).update(created_at=datetime(2020, 5, 1, 23, 59, 59, tzinfo=UTC))
    Finding.objects.create(task=cut, rule="open_call", severity="info")
    expected = {
        "": [unknown, cut, read],
        "agent=other": [cut],
        "tool=get_order": [unknown, read],
        "code=UNKNOWN_TOOL": [read],
        "outcome=refused": [read],
        "outcome=succeeded": [unknown, read],
        "tool=get_order&outcome=failed": [],
        "tool=get_order&code=UNKNOWN_TOOL": [],
        "tool=refund&outcome=unknown": [unknown],
        "status=completed": [read],
        "stop_reason=truncated": [cut],
        "reference=T-1": [read],
        "origin=import": [],
        "finding=open_call": [cut],
        "since=2020-05-01&until=2020-05-01": [cut],
        "since=2020-05-02&until=9999-12-31": [unknown, read],
    }
    client = engine.client("auditor")
    found = {query: listed(client.get(f"/tasks/?{query}")) for query in expected}
    assert found == {query: [task.pk for task in tasks] for query, tasks in expected.items()}


@pytest.mark.parametrize("query", ["since=yesterday", "status=nope", "tool=%00", "before=%00"])
def test_a_bad_filter_is_named(engine, query):
    response = engine.client("operator").get(f"/tasks/?{query}")
    assert response.status_code == 400
    assert "Clear the filters" in words(response)


def test_paging_keeps_the_filters_and_skips_nothing_when_tasks_arrive(engine, bank, monkeypatch):
    monkeypatch.setattr(listing, "PAGE_SIZE", 2)
    ids = [engine.start(reference="R").pk for _ in range(3)]
    client = engine.client("operator")
    first = client.get("/tasks/?reference=R")
    engine.start(reference="R")
    older = re.search(r'rel="next" href="([^"]*)"', first.text)[1].replace("&amp;", "&")
    assert "reference=R" in older
    assert listed(first) + listed(client.get(f"/tasks/{older}")) == ids[::-1]


def test_another_team_sees_neither_the_tasks_nor_the_agent(engine, bank):
    engine.serve(*bank.tools, name="payroll", team="billing")
    task = engine.run(agent="payroll", by=engine.actor("insider", "operator", teams=["billing"]))
    outsider = engine.client("operator")
    assert "payroll" not in outsider.get("/tasks/").text + outsider.get("/tasks/new/").text
    assert outsider.post("/tasks/new/", {"agent": "payroll", "prompt": "Hi"}).status_code == 422
    assert listed(engine.client("auditor").get("/tasks/")) == [task.pk]


def test_a_form_sent_twice_starts_one_task_and_sent_changed_another(engine, bank):
    client = engine.client("operator")
    key = re.search(r'name="key" value="([^"]+)"', client.get("/tasks/new/").text)[1]
    form = {"agent": "shop", "prompt": "One\r\ntwo", "key": key, "context": '{"id": 7}', "reference": "T-9"}
    places = [client.post("/tasks/new/", sent).url for sent in (form, form, form | {"prompt": "Other"})]
    first, second = Task.objects.order_by("id")
    assert places == [f"/tasks/{task.pk}/" for task in (first, first, second)]
    assert (first.messages.get().text, first.context, first.reference) == ("One\ntwo", '{"id": 7}', "T-9")


@pytest.mark.parametrize(
    ("field", "said"),
    [
        ({"context": "[1]"}, "must be one JSON object"),
        ({"context": "{oops"}, "not valid JSON"),
        ({"url": "javascript:alert(1)"}, "Give an http or https address"),
        ({"reference": "x" * 201}, "the limit is 200"),
        ({"agent": "guarded"}, "Not your customer"),
    ],
)
def test_a_refused_form_names_the_cause_and_keeps_the_message(engine, bank, field, said):
    engine.serve(name="guarded", context=lambda user, given: raises(ToolError("NO", "Not your customer."))())
    response = engine.client("operator").post("/tasks/new/", {"agent": "shop", "prompt": "Keep me", **field})
    assert said in words(response)
    assert "Keep me" in words(response)
    assert not Task.objects.exists()


def test_a_real_model_comes_before_a_scripted_one(engine):
    agent_registry.agents()["offline"] = Agent("offline", model=ScriptedModel(lambda _: answer("Hi.")), tools=[])
    engine.serve(name="real")
    assert re.findall(r'<option value="(\w+)"', engine.client("operator").get("/tasks/new/").text) == [
        "real",
        "offline",
    ]
