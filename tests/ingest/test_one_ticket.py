"""A conversation that is both gated and recorded is one thing: one row, one page, one count and one case a turn."""

import html
import json
import random
import re
from decimal import Decimal

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext

from console.pages.tasks import filters, gate, window
from countersign_client.call_ids import call_id
from loops import ExternalAgent, ToolError, conversation
from loops.actions import decisions, evals, privacy, tasks
from loops.audit.models import Entry
from loops.core.masking import HIDDEN
from loops.insight import indexer
from loops.insight.models import Change
from loops.models import SYSTEM, Task
from tests.evals.lab import Lab, refund
from tests.gate.support import Desk, Shop
from tests.ingest.support import Trace, as_json, assemble, call_part, parcel_trace, result, said, text_part, user
from tests.insight.test_overview_figures import FIGURE
from tests.support.bank import raises
from tests.support.pages import words
from tests.support.provider import answer, call, propose

PRICES = {"m": {"input": 100, "output": 1000}}  # A proxied request of the tests then costs 0.019.
ASKING = "Bitte 9,50 EUR erstatten."


@pytest.fixture
def shop(upstream):
    shop = Shop()
    upstream.serve(tools=shop.tools, prices=PRICES)
    return shop


@pytest.fixture
def desk(engine, shop, dana):
    return Desk(engine, account="dana")


@pytest.fixture
def reader(engine):
    return engine.client("reader", "developer", "approver", "auditor")


class Ticket:
    """An outside agent's conversation, which goes through the proxy and the gate."""

    def __init__(self, dana, desk, name="ticket-7", asking=ASKING):
        self.dana, self.desk, self.name, self.history = dana, desk, name, [user(asking)]

    def reply(self, reply):
        self.recording = self.dana.chat(self.history, reply, self.name)
        if not callable(reply):
            self.history.append(said(reply))

    def call(self, tool="refund", **arguments):
        self.call_id, arguments = f"c{len(self.history)}", {"order_id": self.name, **arguments}
        self.reply(propose(call(tool, arguments, call_id=self.call_id)))
        messages = [each for each in self.history if each["role"] == "user"]
        self.made = self.desk.ask(self.call_id, tool, arguments, session=self.name, messages=messages)
        self.session = self.desk.session(self.made)
        return self.made

    def hear(self):
        self.history.append(result(self.call_id, json.dumps(self.desk.get(self.made)["result"])))

    def answer(self):
        self.hear()
        self.reply(answer("That is settled."))
        return self

    @property
    def ids(self):
        return [self.session.pk, self.recording.pk]


@pytest.fixture
def ticket(dana, desk):
    return Ticket(dana, desk)


def index():
    while indexer.take_batch():
        pass


def rows(client, query=""):
    """The text of each row of the task list."""
    page = client.get(f"/tasks/?{query}")
    assert page.status_code == 200
    found = re.findall(r'<tr id="t_.*?</tr>', page.text, re.DOTALL)
    return [" ".join(re.sub(r"<[^>]*>", " ", row).split()) for row in found]


def test_the_misread_amount_comes_out_right_everywhere(engine, desk, ticket, reader):
    operation = desk.operation(ticket.call(amount=950))
    assert words(reader.get(f"/approvals/{operation.pk}/")).count(ASKING) == 1
    [row] = rows(reader)
    assert row.startswith(f"{ASKING} Gate ticket-7 Awaiting approval")
    edited = '{"order_id": "ticket-7", "amount": 9.50}'
    decisions.edit(engine.actor("editor", "approver"), operation.pk, operation.digest, edited)
    engine.work()
    desk.approve(ticket.made)
    assert rows(reader, "status=awaiting_caller") and not rows(reader, "status=answered")
    ticket.answer()
    assert rows(reader, "status=answered")[0].startswith(f"{ASKING} Gate ticket-7 Answered desk dana 2 1 200")
    assert rows(reader, "status=awaiting_caller") == rows(reader, "status=recorded") == []

    by_session, by_recording = (words(reader.get(f"/tasks/{each}/")) for each in ticket.ids)
    assert by_session == by_recording
    for part in ("Edited by editor", "Approved by approver", "Cost $0.038", "Happened Refund $9.50 on order ticket-7"):
        assert by_session.count(part) == 1, part
    assert "Awaiting caller" not in by_session and "Only at the gate" not in by_session

    lab = Lab(engine)
    for ids in (ticket.ids[:1], ticket.ids[1:], ticket.ids):
        assert len(evals.cases_in(lab.developer, ids)) == 1
    for ids, amount, outcome in [(ticket.ids[1:], 9.5, "passed"), (ticket.ids[:1], 950, "failed")]:
        assert lab.outcome(evals.cases_in(lab.developer, ids), refund(amount, "ticket-7"))[0] == outcome


def test_a_request_is_decided_on_the_page_that_the_recordings_id_opens(desk, shop, ticket, reader):
    operation = desk.operation(ticket.call(amount=10))
    page = reader.get(f"/tasks/{ticket.recording.pk}/").text
    assert f'data-live="{ticket.session.pk} {ticket.recording.pk}' in page
    assert f"/tasks/{ticket.session.pk}/cancel/" in page
    action, form = re.search(r'<form id="approve-.*?action="(.*?)"(.*?)</form>', page, re.DOTALL).groups()
    posted = {name: html.unescape(value) for name, value in re.findall(r'name="(\w+)" value="(.*?)"', form)}
    after = reader.post(action, posted, follow=True)
    assert f'id="{operation.pk}"' in after.text
    desk.work()
    assert len(shop.ledger) == 1
    seen = re.search(r'data-seen="(.*?)"', page)[1]
    assert "has not fetched this result" in reader.get(f"/tasks/{ticket.recording.pk}/live/?seen={seen}").text


def test_what_the_recording_lacks_is_on_the_page_all_the_same(dana, desk, reader, monkeypatch):
    trace = Trace()
    trace.model([text_part("user", "Hello.")], call_part("get_order", "r", order_id="A1"), "ticket-7")
    dana.export(trace.spans)
    assemble()
    desk.ask("r", "get_order", {"order_id": "A1"}, messages=[user("Hello.")])
    session = desk.session(desk.refund("w", messages=[user("Hello."), said(answer("Yes?")), user("Refund me.")]))
    page = reader.get(f"/tasks/{session.pk}/")
    recorded, only_gated = words(page).split("Only at the gate")
    assert "Hello." in recorded and "Hello." not in only_gated
    assert "The customer also wrote: Refund me." in only_gated and 'id="approve-' in page.text
    assert 'href="#gate-2"' in page.text and 'id="gate-2"' in page.text
    desk.refund("w2", "A2")
    monkeypatch.setattr(gate, "MOST_UNRECORDED", 1)
    assert "See the earlier ones" in reader.get(f"/tasks/{session.pk}/").text
    assert reader.get(f"/tasks/{session.pk}/alone/").text.count('id="approve-') == 2


def test_a_link_to_a_round_or_a_write_of_the_session_finds_its_place(desk, ticket, reader, monkeypatch):
    ticket.reply(answer("Which order?"))
    ticket.history.append(user("This one."))
    desk.approve(ticket.call(amount=10))
    ticket.answer()
    desk.refund("unrecorded", "A2")
    session, recording = ticket.ids
    assert reader.get(f"/tasks/{session}/?at=round-1").url == f"/tasks/{recording}/?at=call-2-1#call-2-1"
    assert reader.get(f"/tasks/{session}/?at=round-2").url == f"/tasks/{session}/alone/?at=round-2"
    for _ in range(3):
        ticket.history.append(user("Thanks."))
        ticket.reply(answer("Welcome."))
    monkeypatch.setattr(window, "SIZE", 3)
    write = desk.operation(ticket.made).pk
    assert f'id="{write}"' not in reader.get(f"/tasks/{session}/").text
    assert f'id="{write}"' in reader.get(f"/tasks/{session}/?at={write}").text


def test_an_approver_reveals_only_the_gates_side_and_a_developer_both(engine, upstream, dana):
    upstream.serve(tools=Shop(sensitive=["note"]).tools)
    ticket = Ticket(dana, Desk(engine, account="dana"))
    ticket.reply(propose(call("look_up", {"note": "only-recorded"}, call_id="own")))
    ticket.history.append(result("own"))
    ticket.call(amount=10, note="sesame-opens")
    assert "sesame-opens" not in engine.client("developer").get(f"/tasks/{ticket.session.pk}/").text
    shown = {}
    for role, logged in [("approver", ticket.ids[:1]), ("developer", ticket.ids[:1] + ticket.ids)]:
        shown[role] = engine.client(role).post(f"/tasks/{ticket.recording.pk}/reveal/").text
        assert [each.task for each in Entry.objects.filter(kind="task.reveal").order_by("number")] == logged
    assert all("sesame-opens" in page for page in shown.values())
    assert ["only-recorded" in page for page in shown.values()] == [False, True]


def test_each_team_sees_only_its_part_when_the_agent_changes_team(engine, upstream, outsider):
    sender = outsider("dana", teams=["billing", "returns"])
    upstream.serve(team="billing")
    sender.chat([user("Only billing may read this.")], answer("Yes."), "ticket-7")
    upstream.serve(tools=Shop().tools, team="returns")
    desk = Desk(engine, account="dana", teams=["billing", "returns"])
    session = desk.session(desk.ask("r", "get_order", {"order_id": "A1"}))
    billing, returns = (engine.client(team, "developer", teams=[team]) for team in ("billing", "returns"))
    assert len(rows(billing)) == len(rows(returns)) == 1
    assert "Only billing" not in returns.get("/tasks/").text + returns.get(f"/tasks/{session.pk}/").text
    assert "Awaiting caller" in rows(returns)[0]


def test_the_conversations_id_lasts_as_tasks_join_and_through_an_erasure(engine, dana, desk, ticket, reader):
    api = engine.api("developer")

    def named():
        return {each["id"]: each["conversation"] for each in api.get("/api/v1/tasks").json()["items"]}

    ticket.reply(answer("Yes?"))
    [name] = named().values()
    desk.approve(ticket.call(amount=10))
    assert named() == dict.fromkeys(ticket.ids, name)
    tasks.cancel(desk.actor, ticket.session.pk)
    key = ticket.session.conversation_key
    privacy.erase(SYSTEM, [ticket.recording.pk])
    assert named() == dict.fromkeys(ticket.ids, name) and not Task.objects.filter(conversation_key=key)
    assert len(rows(reader)) == 1 and ASKING not in reader.get(f"/tasks/{ticket.session.pk}/").text
    later = dana.chat([user("Hello again.")], answer("Yes?"), "ticket-7")
    assert named()[later.pk] != name and len(rows(reader)) == 2


def test_a_session_alone_is_answered_once_its_caller_reports_the_answer(desk, reader):
    asked = [user("Hi"), said(answer("Wait"))]
    answered = [*asked, said(answer("It has come."))]
    session = desk.session(desk.ask("r", "get_order", {"order_id": "A1"}, messages=asked))
    for history, status in [
        (asked, "Awaiting caller"),
        (answered, "Answered"),
        ([*answered, user("Where?")], "Awaiting caller"),
        ([*answered, said(answer("Anything else?"))], "Awaiting caller"),  # It has not seen the question.
    ]:
        assert desk.post("agents/desk/messages", {"session": session.title, "messages": history}).status_code == 200
        assert status in rows(reader)[0]


def test_a_session_alone_is_titled_with_the_first_words_that_were_reported(engine, upstream, dana, reader):
    upstream.serve(tools=Shop(sensitive=["note"]).tools)
    desk = Desk(engine, account="dana")
    session = desk.session(desk.ask("r", "get_order", {"order_id": "A1"}, session="ticket-7"))
    assert rows(reader)[0].startswith("ticket-7 Gate")
    photo = {"role": "user", "content": [{"type": "image_url", "image_url": {"url": "https://example.com/dent.png"}}]}
    history = [photo, said(answer("Hello.")), user("My word is\nsesame-opens.")]
    history += [said(answer("Yes?")), user("Refund me.")]
    arguments = {"order_id": "A1", "amount": 10, "note": "sesame-opens"}
    desk.ask("w", "refund", arguments, session="ticket-7", messages=history)
    assert rows(reader)[0].startswith(f"My word is {HIDDEN}. Gate ticket-7")
    assert f">My word is {HIDDEN}.</h1>" in reader.get(f"/tasks/{session.pk}/").text


def test_an_answered_conversation_is_in_the_charts_while_its_session_is_open(dana, desk, ticket, reader):
    desk.approve(ticket.call(amount=10))
    ticket.answer()
    for _ in ("before it is indexed", "and after"):
        page = reader.get("/overview/")
        assert "200 in all" in words(page) and "$0.038 in all" in words(page)
        charted = [(html.unescape(url), count) for url, count in FIGURE.findall(page.text) if "having=cost" in url]
        assert [(count, reader.get(url).text.count("data-item-link")) for url, count in charted] == [("1", 1)]
        index()


def test_an_adapters_call_stands_with_the_recorded_call_whose_id_it_ends_with(desk, ticket):
    arguments = {"order_id": "A1", "amount": 10}
    ticket.reply(propose(*(call("refund", arguments, call_id=name) for name in ("never_sent", "sent"))))
    session = desk.session(desk.ask(call_id(ticket.history, 1, "sent"), "refund", arguments, session=ticket.name))
    [paired] = conversation.gated_calls(ticket.recording, session)
    assert ticket.recording.proposals.get(pk=paired).call_id == "sent"


def test_an_answer_does_not_hide_a_write_that_its_caller_has_yet_to_run(desk, ticket, reader):
    desk.approve(ticket.call("ship", boxes=2))
    assert "Awaiting caller" in rows(reader)[0] and ticket.answer() and "Awaiting caller" in rows(reader)[0]


@pytest.mark.parametrize("newest", [2000, 1], ids=["among the newest", "from an index"])
def test_troubles_show_in_the_list_and_filters_find_either_tasks_facts(dana, desk, shop, reader, monkeypatch, newest):
    monkeypatch.setattr(filters, "_NEWEST", newest)
    down = as_json({"error": {"message": "Overloaded."}}, 503)
    names = ("failing", "looping", "outage", "retried", "rejected")
    failing, looping, outage, retried, rejected = (Ticket(dana, desk, name, name) for name in names)
    for _ in range(3):
        looping.call("get_order")
        looping.hear()
    looping.reply(answer("Lost."))
    shop.on_read = raises(ToolError("DOWN", "The shop is down."))
    failing.call("get_order")
    failing.answer()
    outage.reply(down)
    retried.reply(down)
    retried.reply(answer("Back."))
    desk.reject(rejected.call(amount=10))
    rejected.answer()
    index()

    def found(query):
        return sorted(row.split()[0] for row in rows(reader, query))

    shown = {row.split()[0]: re.findall("Provider error|Failed call|Loop", row) for row in rows(reader)}
    assert shown == dict(zip(names, (["Failed call"], ["Loop"], ["Provider error"], [], []), strict=True))
    assert [found(f"problem={kind}") for kind in ("failed", "loop", "provider")] == [[name] for name in names[:3]]
    assert found("outcome=failed") == ["failing"]
    assert found("code=REJECTED&origin=proxy&reference=REJECTED") == ["rejected"]
    assert found("finding=repeated_call&status=answered") == ["looping"]
    assert found("origin=proxy") == sorted(names)
    assert reader.get("/search/?q=failing&problem=failed").text.count("data-item-link") == 1


def test_the_list_costs_no_query_for_each_conversation(dana, desk, reader):
    counts = []
    for name in ("a", "b", "c"):
        Ticket(dana, desk, name).call("get_order")
        with CaptureQueriesContext(connection) as queries:
            rows(reader)
        counts.append(len(queries))
    assert counts[1] == counts[2]


@pytest.mark.parametrize("seed", range(2))
def test_the_overview_counts_once_however_far_the_indexer_has_got(engine, dana, desk, reader, monkeypatch, seed):
    monkeypatch.setattr(indexer, "_CHANGES_AT_ONCE", 1)
    chance = random.Random(seed)

    def perhaps_index():
        for _ in range(chance.choice([0, 1, 9])):
            indexer.take_batch()

    for name in ("a", "b"):
        ticket = Ticket(dana, desk, name)
        ticket.reply(propose(call("search_help", {}, call_id="own")))  # It never comes to the gate.
        ticket.history.append(result("own"))
        perhaps_index()
        made = ticket.call(amount=10)
        perhaps_index()
        chance.choice([desk.approve, desk.reject])(made)
        perhaps_index()
        ticket.answer()
    dana.export(parcel_trace("a").spans)  # A second recording adds nothing.
    assemble()
    engine.pass_time(31 * 60)
    engine.work()
    for _ in range(2):
        days = engine.api("developer").get("/api/v1/usage").json()["items"]  # Midnight may part the two tickets.
        used = [sum(Decimal(day[figure]) for day in days) for figure in ("tasks", "tokens", "cost")]
        assert used == [2, 600, Decimal("0.114")]
        figures = {html.unescape(url): int(count) for url, count in FIGURE.findall(reader.get("/overview/").text)}
        of_calls = {url.rpartition("&")[2]: count for url, count in figures.items() if "/calls/" in url}
        assert (of_calls["tool=refund"], of_calls["tool=search_help"]) == (2, 2)
        for url, count in figures.items():
            assert reader.get(url).text.count("data-item-link") == count, url
        index()
    assert not Change.objects.exists()


@pytest.mark.parametrize(
    ("answered_as", "cost"), [("big", "0.19"), ("big-2025-08-07", "0.19"), ("an-alias-of-m", "0.019")]
)
def test_a_reply_is_priced_by_the_model_that_gave_it_or_else_the_one_asked_for(upstream, dana, answered_as, cost):
    upstream.serve(prices=PRICES | {"big": {"input": 1000, "output": 10_000}})
    assert dana.chat([user("Hi")], answer("Yes?") | {"model": answered_as}).cost == Decimal(cost)
    assert dana.chat([user("Ho")], answer("Yes?") | {"model": "other"}, model="other").cost is None


def test_a_late_span_adds_only_its_own_cost(shop, dana):
    trace = parcel_trace()
    for spans, cost in [(trace.spans[:1], "0.0037"), (trace.spans, "0.0074")]:
        dana.export(spans)
        assemble()
        assert Task.objects.get().cost == Decimal(cost)


@pytest.mark.parametrize(
    ("prices", "complaint"),
    [
        ({"input": 1, "output": 2}, "prices must be by model"),
        ({"m": {"input": 1}}, r"prices\['m'\] must map input, output"),
        ({"m": {"input": 1, "output": -2}}, "must give output a number from 0 up"),
    ],
)
def test_prices_that_will_not_do_are_refused(prices, complaint):
    with pytest.raises(ValueError, match=complaint):
        ExternalAgent("desk", prices=prices)


def test_the_receipt_says_whether_the_agent_fetched_the_result(desk, reader):
    desk.approve(made := desk.refund("w"))
    address = f"/audit/operations/{desk.operation(made).pk}/"
    before = words(reader.get(address))
    desk.get(made)
    after = words(reader.get(address))
    assert "The agent has not fetched this result." in before and "The agent fetched this result." in after
    assert "model was told" not in before + after


def test_the_receipt_says_that_our_own_model_was_told_only_once_it_has_replied(engine, reader):
    engine.serve(*Shop().tools[:2])
    untold = engine.run(refund(10, "A2"))
    tasks.cancel(engine.actor("operator"), untold.pk)
    told = engine.run(refund(10), answer("Done."))
    engine.approve(told.operations.get())
    receipts = [words(reader.get(f"/audit/operations/{each.operations.get().pk}/")) for each in (told, untold)]
    assert ["What the model was told" in each for each in receipts] == [True, False]
