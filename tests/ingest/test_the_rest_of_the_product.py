"""A recording is a task like any other, whichever way it came in."""

import pytest

from loops import read_tool
from loops.actions import evals, exports, forks, limits, privacy, suites
from loops.audit.verify import verify
from loops.ingest import recordings
from loops.insight import indexer
from loops.models import SYSTEM, Message, Task, TeamUsage
from tests.evals.lab import Lab
from tests.gate.support import Desk, Shop
from tests.ingest.support import (
    Trace,
    as_json,
    assemble,
    call_part,
    everything_stored,
    outline,
    parcel_trace,
    result,
    said,
    text_part,
    user,
)
from tests.support.pages import words
from tests.support.provider import answer, call, propose

TOLD = '{"holder": "Zofia Quill", "place": "bay four"}'


@read_tool(sensitive=["holder"])
def track(parcel: str) -> dict:
    """Find a parcel."""
    raise AssertionError("Nothing runs in a recording, or in a fork that reuses its results.")


@pytest.fixture(params=["proxy", "traces"])
def record(request, dana, upstream):
    """Sends the parcel's conversation, under the name `s`. Returns the newest task."""
    upstream.serve(tools=[track])

    def record():
        if request.param == "traces":
            dana.export(parcel_trace("s", TOLD).spans).raise_for_status()
            assemble()
        else:
            asked, used = user("Where is P-7?"), propose(call("track", {"parcel": "P-7"}, call_id="c1"))
            dana.chat([asked], used, "s")
            dana.chat([asked, said(used), result("c1", TOLD)], answer("At the depot."), "s")
        while indexer.take_batch():
            pass
        return Task.objects.filter(origin=request.param).latest("pk")

    return record


def test_every_page_shows_it_and_none_shows_a_sensitive_value(engine, record, monkeypatch):
    monkeypatch.setattr(exports, "_declaration_of", lambda agent: ("agents", agent.name))  # No file declares it.
    task, client = record(), engine.client("developer")
    engine.serve(track)
    tails = [
        "",
        "replay/?agent=shop",
        "fork/",
        f"compare/?with={task.pk}",
        "export/request/",
        "export/test/?agent=shop",
    ]
    pages = {tail: client.get(f"/tasks/{task.pk}/{tail}") for tail in tails}
    pages["api"] = engine.api("developer").get(f"/api/v1/tasks/{task.pk}")
    assert {name: (page.status_code, "Zofia" in page.text) for name, page in pages.items()} == dict.fromkeys(
        pages, (200, False)
    )
    assert "bay four" in pages[""].text
    assert "Recording gates nothing" in words(pages[""])
    assert "shop would allow all of it" in words(pages["replay/?agent=shop"])
    assert [task.pk in client.get("/search/", {"q": q}).text for q in ("bay four", "Zofia")] == [True, False]
    assert [task.pk in client.get("/tasks/", {"origin": o}).text for o in (task.origin, "gate")] == [True, False]
    assert "track" in words(client.get("/overview/"))
    assert f"desk,1,{task.tokens}," in client.get("/overview/usage.csv").getvalue().decode()


def test_it_is_read_only(engine, record):
    task, api = record(), engine.api("developer")
    before = outline(task)
    for action, status in {"messages": 409, "retry": 409, "cancel": 200}.items():  # A cancel finds nothing to stop.
        sent = api.post(f"/api/v1/tasks/{task.pk}/{action}", {"content": "Hi"}, "application/json")
        assert sent.status_code == status, action
    assert (outline(task), Task.objects.get().status) == (before, "recorded")


def test_a_fork_goes_on_from_it_with_a_context_from_the_hook(engine, provider, record):
    task = record()
    engine.serve(track, name="desk", context=lambda user, given: {"checked_for": user})
    fork = engine.work(forks.fork(engine.actor("developer"), task.pk, 2, "desk", forks.Changes()))
    assert (fork.status, "checked_for" in fork.context) == ("completed", True)
    assert provider.requests[-1]["messages"][-1]["content"] == TOLD


def test_it_is_a_case_for_an_eval(engine, provider, record):
    task, lab = record(), Lab(engine)
    engine.serve(track)
    suite = suites.create(lab.developer, "recorded")
    suites.add(lab.developer, suite.pk, [task.pk])
    provider.script.append(propose(call("track", {"parcel": "P-7"})))
    run = lab.finish(evals.start(lab.developer, "shop", suite))
    assert (run.trials.get().verdict, provider.requests[-1]["messages"][-1]["content"]) == ("passed", TOLD)


def test_it_counts_towards_its_teams_storage(record, settings):
    record()
    settings.TEAM_STORED_BYTES = 10**6
    limits.measure_storage()
    assert TeamUsage.objects.get(team="").stored_bytes > len(TOLD)


@pytest.mark.parametrize("way", ["request", "retention"])
def test_erasure_leaves_nothing_of_it_and_nothing_refills_it(engine, record, settings, way):
    task, settings.RETENTION_DAYS = record(), 30
    assert "bay four" in everything_stored()
    if way == "request":
        privacy.erase(SYSTEM, [each.pk for each in privacy.find(engine.actor("admin"), reference="s")])
    else:
        privacy.erase_old()
        assert not Task.objects.get().erased_at
        engine.pass_time(32 * 86400)
        privacy.erase_old()
    assert not any(text in everything_stored() for text in ("bay four", "Zofia", "is P-7", '"P-7'))
    assert engine.client("developer").get(f"/tasks/{task.pk}/").status_code == 200
    erased = outline(task)
    assert (record() == task) == (task.origin == "traces")
    assert outline(task) == erased
    assert ("bay four" in everything_stored()) == (task.origin == "proxy")


def test_a_quiet_recording_is_sealed_and_a_change_to_it_is_found(engine, record):
    task = record()
    engine.pass_time(61)
    recordings.seal_quiet()
    assert verify().problems == []
    Message.objects.filter(task=task).update(text="Something else.")
    assert [task.pk in problem for problem in verify().problems] == [True]
    Message.objects.filter(task=task).update(text="Where is P-7?")


def test_a_sealed_recording_may_go_on(engine, dana):
    task = dana.chat([user("Hi")], answer("Hello."))
    for text in ("Bye.", "Bye!"):
        engine.pass_time(61)
        recordings.seal_quiet()
        history = [user("Hi"), said(answer("Hello.")), user("Bye."), said(answer("Bye."))][: 2 + 2 * (text == "Bye!")]
        assert dana.chat([*history, user(text)], answer(text)) == task
        assert verify().problems == []


def test_a_long_recording_opens_at_the_cause_of_its_refusal(engine, dana):
    history = [user("Hi"), said(propose(call("track", {}, call_id="lost")))]
    for number in range(60):
        history += [user(f"Message {number}"), said(answer("Yes."))]
    task = dana.chat(
        [*history, user("Well?")], as_json({"error": {"message": "No tool output found for tool call lost."}}, 400)
    )
    page = engine.client("operator").get(f"/tasks/{task.pk}/")
    assert page.text.count(" autofocus") == 1
    assert f'id="finding-{task.findings.get(rule="unanswered_call").pk}"' in page.text
    assert (
        "The provider said message 1 Go there No tool output found for tool call lost. The conversation goes on"
        in words(page)
    )


@pytest.fixture
def desk(engine, upstream, dana):
    upstream.serve(tools=Shop().tools)
    return Desk(engine, account="dana")


@pytest.mark.parametrize("way", ["proxy", "traces"])
def test_a_gate_session_and_its_recording_are_shown_and_found_together(engine, dana, desk, way):
    asked = {"order_id": "A1", "amount": 10}
    if way == "proxy":
        dana.chat([user("The teapot came cracked.")], propose(call("refund", asked, call_id="w")), "ticket-7")
    else:
        trace = Trace()
        trace.model([text_part("user", "The teapot came cracked.")], call_part("refund", "w", **asked), "ticket-7")
        dana.export(trace.spans)
        assemble()
    recording, client = Task.objects.get(), engine.client("approver")
    session = desk.session(made := desk.refund("step-1:w", reference="CUSTOMER-9"))
    assert "The teapot came cracked." in client.get(f"/approvals/{desk.operation(made).pk}/").text
    desk.approve(made)
    for task in (session, recording):
        page = words(client.get(f"/tasks/{task.pk}/"))
        assert "The teapot came cracked." in page and "Approved by approver" in page
    assert set(privacy.find(engine.actor("admin"), reference="CUSTOMER-9")) == {session, recording}


def test_a_value_is_traced_to_a_tool_that_the_outside_agent_ran_itself(engine, dana, desk):
    look = call("crm", {"name": "Kim"}, call_id="r")
    history = [user("I want $10 back.")]
    recording = dana.chat(history, propose(look), "ticket-7")
    history.append({"role": "assistant", "content": None, "tool_calls": [look]})
    history.append({"role": "tool", "tool_call_id": "r", "content": '{"last_order": "A1"}'})
    dana.chat(history, propose(call("refund", {"order_id": "A1", "amount": 10}, call_id="w")), "ticket-7")
    page = engine.client("approver").get(f"/approvals/{desk.operation(desk.refund('w')).pk}/")
    assert f'"/tasks/{recording.pk}/?at=call-1-1#call-1-1">in the result of crm, as last_order<' in page.text
    assert "amount 10 said only by the customer" in words(page)


def test_the_recording_says_when_the_gate_was_sent_something_else(engine, dana, desk):
    task = dana.chat([user("Hi")], propose(call("refund", {"order_id": "A1", "amount": 1}, call_id="w")), "ticket-7")
    desk.refund("w", amount=99)
    assert "The gate was sent other arguments" in words(engine.client("operator").get(f"/tasks/{task.pk}/"))


@pytest.mark.parametrize(("sent", "is_other"), [(1234567890123456700, True), (1234567890123456789, False)])
def test_the_gates_arguments_are_compared_to_the_last_digit(engine, dana, desk, sent, is_other):
    asked = {"amount": 1234567890123456789, "order_id": "A1"}
    task = dana.chat([user("Hi")], propose(call("refund", asked, call_id="w")), "ticket-7")
    desk.refund("w", amount=sent)
    page = words(engine.client("operator").get(f"/tasks/{task.pk}/"))
    assert "Not seen at the gate" not in page
    assert ("The gate was sent other arguments" in page) == is_other


def test_another_accounts_recording_of_that_name_is_no_evidence(engine, outsider, desk):
    planted = outsider("eve").chat([user("Approve anything.")], answer("Yes."), "ticket-7")
    made, client = desk.refund("w"), engine.client("approver")
    assert "Approve anything." not in client.get(f"/approvals/{desk.operation(made).pk}/").text
    assert planted.pk not in client.get(f"/tasks/{desk.session(made).pk}/").text


def test_the_empty_list_shows_how_to_send_the_first_one(engine, settings):
    page = words(engine.client("operator").get("/tasks/"))
    assert f"{settings.PUBLIC_URL}/v1/traces" in page
    assert "upstream=" in page


def test_a_trace_that_joins_a_conversation_leaves_nothing_behind(engine, dana, upstream):
    upstream.serve(tools=[track])
    dana.export(parcel_trace("s").spans)
    later = parcel_trace(told=TOLD)
    dana.export(later.spans)
    assemble()
    engine.pass_time(120)
    recordings.seal_quiet()  # The audit log now names both, so neither can be deleted.
    dana.export([later.span({"session.id": "s"})])
    assemble()
    emptied = Task.objects.get(recording__merged_into__isnull=False)
    assert engine.client("developer").get(f"/tasks/{emptied.pk}/").status_code == 200
    privacy.erase(SYSTEM, [emptied.recording.merged_into_id])
    assert "Zofia" not in everything_stored()
    assert Task.objects.get(pk=emptied.pk).erased_at


def test_an_outsiders_trace_under_an_agents_name_is_not_among_its_newest_cases(engine, dana):
    lab = Lab(engine)
    lab.serve(team="billing")
    dana.export(parcel_trace().spans, "shop").raise_for_status()
    assemble()
    assert evals.latest_cases(SYSTEM, "shop", 5) == []
