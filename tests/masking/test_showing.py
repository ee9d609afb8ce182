"""A page gets masked text without asking, and nothing that acts ever does."""

import json
import re

import pytest
from django.http import HttpResponse, StreamingHttpResponse
from django.template import engines
from django.urls import path

from console.urls import urlpatterns as console_urls
from loops import masks, read_tool, write_tool
from loops.actions import decisions
from loops.audit.verify import verify
from loops.core.masking import HIDDEN
from loops.insight import indexer
from loops.insight.models import Document
from loops.models import Message, Round, Task
from loops.runner import invoke
from tests.support.bank import Bank, order_call, refund_call
from tests.support.provider import answer, call, propose
from tests.support.transcripts import calls, imported, result, says, user

CARD, PASSWORD, LICENCE = "4000056655665556", "hunter2hunter2", "MORGA657054SM9IJ"


def careless_lines():
    return (f"{round_.text}\n" for round_ in Round.objects.all())


def careless_template(request):
    template = engines["django"].from_string("{% for round in rounds %}{{ round.text|truncatechars:15 }}{% endfor %}")
    return HttpResponse(template.render({"rounds": Round.objects.all()}))


urlpatterns = [
    *console_urls,
    path("page/", lambda request: HttpResponse("".join(careless_lines()))),
    path("download/", lambda request: StreamingHttpResponse(careless_lines())),
    path("template/", careless_template),
]


@pytest.fixture
def leaky(engine, bank):
    bank.on_read = lambda: {"password": PASSWORD}
    return engine.run(propose(order_call()), answer(f"It is {PASSWORD}."))


@pytest.mark.urls(__name__)
def test_a_new_page_that_knows_nothing_of_masks_is_masked(engine, leaky):
    client = engine.client("operator")
    for response in (client.get("/page/"), client.get("/download/"), client.post("/template/")):
        assert f"It is {HIDDEN}." in response.getvalue().decode()


def test_a_row_that_was_shown_still_holds_the_real_text(leaky):
    with masks.showing():
        round_ = leaky.rounds.defer("text").last()
        assert round_.text == f"It is {HIDDEN}."
        round_.refresh_from_db()
    assert round_.text == f"It is {PASSWORD}."


def test_while_showing_nothing_is_stored_and_no_tool_is_entered(leaky):
    entered = []
    with masks.showing():
        with pytest.raises(RuntimeError, match="Content is stored"):
            Message.objects.create(task=leaky, after_round=2, text=leaky.rounds.last().text[:12])
        with pytest.raises(RuntimeError, match="A tool or hook is entered"):
            invoke.call(lambda: entered.append(True), 5)
    assert (leaky.messages.count(), entered) == (1, [])


def test_a_secret_that_comes_while_a_page_is_made_is_masked_in_it(engine, bank):
    bank.on_read = lambda: {"password": PASSWORD}
    task = engine.start(propose(order_call()), answer(f"It is {PASSWORD}."))
    with masks.showing():
        assert Task.objects.get(pk=task.pk).title
        with masks.as_stored():
            engine.work()
        assert Round.objects.last().text == f"It is {HIDDEN}."


def test_the_model_the_hooks_and_the_tool_get_what_pages_hide(engine):
    note, given = f"To {CARD}, password={PASSWORD}", []

    @write_tool(subject="order_id")
    def refund(order_id: str, amount: int, note: str) -> None:
        """Refund an order."""
        given.append((amount, note))

    refund.approvals(lambda order_id, amount, note: given.append((amount, note)) or 1)
    engine.serve(refund)
    task = engine.run(
        propose(call("refund", {"order_id": "A1", "amount": 10, "note": note})), answer("Done."), prompt=note
    )
    sam, address = engine.api("sam", "approver"), f"/api/v1/operations/{task.operations.get().pk}"
    shown = sam.get(address).json()
    assert CARD not in shown["arguments"] and PASSWORD not in shown["arguments"]
    raised = {"digest": shown["digest"], "arguments": shown["arguments"].replace("10", "20")}
    edited = sam.post(f"{address}/edit", raised, "application/json").json()
    assert CARD not in json.dumps(edited)
    decisions.approve(engine.actor("lee", "approver"), edited["id"], edited["digest"], seen=edited["seen"])
    engine.work()
    assert (set(given), task.operations.get().state) == ({(10, note), (20, note)}, "succeeded")
    assert HIDDEN not in json.dumps(engine.provider.requests[-1], ensure_ascii=False, default=str)
    assert verify().problems == []


def test_a_customer_cannot_hide_the_payee(engine, bank):
    task = engine.run(propose(refund_call(order_id="Acme-77")), prompt="Refund me. My password=Acme-77")
    client = engine.api("sam", "approver")
    operation = client.get(f"/api/v1/operations/{task.operations.get().pk}").json()
    assert "Acme-77" in operation["arguments"] and "Acme-77" in operation["summary"]
    assert "Acme-77" not in client.get(f"/api/v1/tasks/{task.pk}").json()["messages"][0]["content"]


def test_an_amount_is_spared_only_in_its_own_write(engine):
    bank = Bank(sensitive=["pin"])
    bank.on_read = lambda: {"pin": "250"}
    engine.serve(*bank.tools)
    task = engine.run(propose(order_call()), propose(refund_call(250)), answer("Your PIN is 250."))
    engine.approve(task.operations.get())
    client = engine.api("sam", "approver")
    assert client.get(f"/api/v1/operations/{task.operations.get().pk}").json()["summary"] == "Refund $250 on order A1"
    assert client.get(f"/api/v1/tasks/{task.pk}").json()["answer"] == f"Your PIN is {HIDDEN}."


def serve_drivers(engine, sensitive):
    @read_tool(sensitive=sensitive)
    def get_driver() -> dict:
        """Look up a driver."""
        return {"licence": LICENCE}

    engine.serve(get_driver)


def test_a_name_that_is_declared_later_masks_earlier_tasks_and_leaves_search(engine):
    serve_drivers(engine, [])
    live = engine.run(propose(call("get_driver", {})), answer(f"It is {LICENCE}."))
    told = result("c1", str({"licence": LICENCE}))
    brought = imported(user("Who?"), calls(("c1", "get_driver", {})), told, says(f"It is {LICENCE}."))
    indexer.catch_up()
    client = engine.client("developer")

    def places():
        pages = [client.get(f"/tasks/{task.pk}/").text for task in (live, brought)]
        return [LICENCE in page for page in pages], len(re.findall("<mark", client.get(f"/search/?q={LICENCE}").text))

    assert places()[0] == [True, True] and places()[1]
    serve_drivers(engine, ["licence"])
    assert places() == ([False, False], 0)
    indexer.Remasking().take_some()
    indexer.catch_up()
    assert LICENCE.lower() not in repr(list(Document.objects.values())).lower()
    assert not masks.behind().exists()
    serve_drivers(engine, [])
    assert places() == ([False, False], 0)


def test_a_task_from_before_the_guesses_learns_them(engine, leaky):
    Task.objects.update(sensitive=json.dumps({"incomplete": True}))  # As the migration leaves it.
    assert engine.api("operator").get(f"/api/v1/tasks/{leaky.pk}").json()["answer"] == f"It is {HIDDEN}."
    indexer.Remasking().take_some()
    indexer.catch_up()
    assert Task.objects.get().stored_mask.guessed == {PASSWORD} and not masks.behind().exists()
