"""An erasure reaches every copy of a conversation, and nothing of anybody else's."""

import importlib
import json
import random

import pytest
from django.apps import apps
from django.urls import reverse
from django.utils import timezone

from loops import read_tool
from loops.actions import forks, privacy, suites, tasks
from loops.actions.errors import Conflict, NotFound
from loops.audit.models import Entry
from loops.ingest import recordings
from loops.ingest.models import Spans
from loops.insight import indexer
from loops.models import SYSTEM, Task
from tests.gate.support import Desk, Shop
from tests.ingest.support import (
    FIRST_SECOND,
    Trace,
    assemble,
    call_part,
    everything_stored,
    outline,
    said,
    text_part,
    user,
)
from tests.support.pages import words
from tests.support.provider import answer

DAY = 86400


@read_tool(sensitive=["holder"])
def track(parcel: str) -> dict:
    """Find a parcel."""
    raise AssertionError("Nothing runs in a recording.")


def chat(trace, text, conversation="", **options):
    return trace.model([text_part("user", text)], text_part("assistant", f"Noted: {text}"), conversation, **options)


def from_now_on():
    return Trace(int(timezone.now().timestamp()) - FIRST_SECOND + 1)


def send(dana, *spans):
    dana.export(list(spans)).raise_for_status()
    assemble()
    while indexer.take_batch():
        pass


def erase_reference(engine, reference):
    admin = engine.actor("admin")
    plan = privacy.plan_erasure(admin, reference=reference)
    return privacy.erase(admin, [task.pk for task in plan.tasks], reference)[0]


def left(*marks):
    stored = everything_stored()
    return [mark for mark in marks if mark in stored]


@pytest.fixture
def desk(engine, upstream, dana):
    upstream.serve(tools=Shop().tools)
    return Desk(engine, account="dana")


@pytest.fixture
def ticket(engine, dana, desk):
    """One conversation's three tasks, by origin. The session has ended."""
    dana.chat([user("By proxy.")], answer("Yes."), "ticket-7")
    send(dana, chat(Trace(), "By spans.", "ticket-7"))
    session = desk.session(desk.refund("w", order_id="By gate."))
    tasks.cancel(desk.actor, session.pk)
    desk.work()
    return {task.origin: task for task in Task.objects.all()}


@pytest.mark.parametrize("origin", ["gate", "proxy", "traces"])
def test_any_of_a_conversations_tasks_takes_the_others_with_it(engine, outsider, ticket, origin):
    outsider("eve").chat([user("Another account's.")], answer("Yes."), "ticket-7")
    erased = engine.api("admin").post(f"/api/v1/tasks/{ticket[origin].pk}/erase").json()
    assert (erased["erased"], erased["branches"]) == (3, [])
    assert left("By proxy", "By spans", "By gate", "Another account") == ["Another account"]


def test_a_recording_waits_for_its_session(dana, desk):
    recording = dana.chat([user("Hi")], answer("Yes."), "ticket-7")
    desk.refund("w")
    with pytest.raises(Conflict, match="Nothing was erased"):
        privacy.erase(SYSTEM, [recording.pk])


def test_retention_counts_from_the_conversations_latest_activity(engine, dana, ticket, settings):
    settings.RETENTION_DAYS = 30
    engine.pass_time(20 * DAY)
    send(dana, chat(from_now_on(), "Still here.", "ticket-7"))
    engine.pass_time(20 * DAY)
    privacy.erase_old()
    assert not Task.objects.exclude(erased_at=None).exists()
    engine.pass_time(12 * DAY)
    privacy.erase_old()
    assert left("By proxy", "By spans", "By gate", "Still here") == []


def test_branches_are_listed_and_only_those_ticked_are_erased(engine, dana):
    opening = [user("I live at Elm Row."), said(answer("Noted."))]
    first = dana.chat(opening[:1], answer("Noted."))
    dana.chat([*opening, user("Blue.")], answer("Yes."))
    red = dana.chat([*opening, user("Red.")], answer("Yes."))
    green = dana.chat([*opening, user("Green.")], answer("Yes."))
    erased = engine.api("admin").post(f"/api/v1/tasks/{first.pk}/erase").json()
    assert (erased["erased"], erased["branches"]) == (1, [red.pk, green.pk])

    client, url = engine.client("admin"), reverse("privacy", query={"task": first.pk})
    page = client.get(url)
    assert ("2 recordings branched from this" in words(page), "Elm Row" in page.text) == (True, False)
    stranger = dana.chat([user("Unrelated.")], answer("Yes."))
    form = {"action": "erase", "confirm": "erase", "listed": page.context["listed"], "branch": [red.pk, stranger.pk]}
    client.post(url, form)
    assert left("Blue.", "Red.", "Green.", "Unrelated.") == ["Green.", "Unrelated."]


def shared_trace():
    """Only the requests to the model name their conversations. Bob's turn has a sub-agent that names its own."""
    trace = Trace()
    root = trace.span({}, seconds=60)
    chat(trace, "Alice asks.", "alice", parent=root)
    trace.tool("track", "a1", "Alice's parcel", parent=root)
    trace.model([text_part("user", "Bob asks.")], call_part("track", "b1"), "bob", parent=root)
    run = trace.tool("track", "b1", json.dumps({"holder": "Bob Quill"}), parent=root, seconds=3)
    chat(trace, "Bob's errand.", "helper-1", parent=run)
    chat(trace, "Alice thanks.", "alice", parent=root)
    return trace


ALICE, BOB = ["Alice asks", "Alice's parcel", "Alice thanks"], ["Bob asks", "Quill", "Bob's errand"]


@pytest.mark.parametrize(("name", "kept"), [("alice", BOB), ("bob", ALICE)])
@pytest.mark.parametrize("seed", range(4))
def test_a_shared_trace_loses_one_conversation_whether_assembled_or_not(engine, dana, upstream, name, kept, seed):
    upstream.serve(tools=[track])
    spans, chance = shared_trace().spans, random.Random(seed)
    chance.shuffle(spans)
    assembled = [0, 2, 4, len(spans)][seed]
    send(dana, *spans[:assembled])
    engine.pass_time(120)
    recordings.seal_quiet()
    dana.export(spans[assembled:])
    erase_reference(engine, name)
    assert left(*ALICE, *BOB) == kept
    send(dana, *spans)  # An exporter sends a batch again if it missed the answer.
    assert left(*ALICE, *BOB) == kept
    assert Task.objects.exclude(reference="").filter(erased_at=None, requests__gt=0).get().reference != name


def test_the_page_lists_the_recording_that_shares_a_trace_and_its_forks_go(engine, dana):
    send(dana, *shared_trace().spans)
    host = Task.objects.get()
    engine.serve(track)
    fork = engine.work(forks.fork(engine.actor("developer"), host.pk, 3, "shop", forks.Changes()))
    page = engine.client("admin").get(reverse("privacy", query={"reference": "bob"}))
    assert (host.pk in page.text, fork.pk in page.text, "recorded anew" in words(page)) == (True, True, True)
    assert "Export as JSON" not in page.text
    assert (erase_reference(engine, "bob"), left(*BOB)) == (1, [])
    assert Entry.objects.get(kind="spans.erase").task == host.pk
    with pytest.raises(NotFound):
        erase_reference(engine, "bob")


def test_the_other_conversations_part_joins_its_own_task(dana):
    send(dana, chat(Trace(-100), "Bob says hello.", "bob"), *shared_trace().spans)
    privacy.erase(SYSTEM, [Task.objects.get(reference="alice").pk])
    lines = outline(Task.objects.get(erased_at=None))
    assert [line for line in lines if line.startswith("user: Bob ")] == ["user: Bob says hello.", "user: Bob asks."]


def test_retention_leaves_no_part_of_a_shared_trace_behind(engine, dana, settings):
    send(dana, chat(Trace(-100), "Bob says hello.", "bob"), *shared_trace().spans)
    chat(both := Trace(), "Carol asks.", "carol")
    chat(both, "Dan asks.", "dan")
    send(dana, *both.spans)
    settings.RETENTION_DAYS = 30
    engine.pass_time(32 * DAY)
    privacy.erase_old()
    assert left(*ALICE, *BOB, "Bob says", "Carol", "Dan asks") == []


def test_spans_that_only_wait_are_found_by_their_reference(engine, dana):
    dana.export([chat(Trace(), "Not assembled yet.", "ticket-9")])
    client, url = engine.client("admin"), reverse("privacy", query={"reference": "ticket-9"})
    page = client.get(url)
    assert "1 span waiting" in words(page)
    client.post(url, {"action": "erase", "confirm": "erase", "listed": page.context["listed"]})
    assert (left("Not assembled"), Entry.objects.filter(kind="spans.erase").count()) == ([], 1)


def test_a_session_takes_its_waiting_and_its_late_spans_with_it(dana, desk):
    session = desk.session(desk.refund("w", reference="CUSTOMER-9"))
    tasks.cancel(desk.actor, session.pk)
    desk.work()
    dana.export([chat(Trace(10**9), "From a clock that is ahead.", "ticket-7")])
    privacy.erase(SYSTEM, [session.pk])
    send(dana, chat(Trace(), "Late.", "ticket-7"))
    assert (left("From a clock", "Late."), Task.objects.count()) == ([], 1)


@pytest.mark.parametrize("name", ["s", ""])
def test_late_spans_are_dropped_and_new_ones_are_recorded_anew(dana, name):
    old = Trace()
    send(dana, chat(old, "First.", name))
    privacy.erase(SYSTEM, [(erased := Task.objects.get()).pk])
    send(dana, old.tool("track", "c1", "Late result."), chat(old, "Late request.", name))
    old.second = from_now_on().second
    send(dana, chat(old, "Afterwards.", name))
    assert left("First.", "Late result", "Late request", "Afterwards") == ["Afterwards"]
    assert Task.objects.exclude(pk=erased.pk).get().reference == name


def test_a_root_that_began_before_the_erasure_still_names_what_began_after(engine, dana):
    send(dana, chat(Trace(), "First.", "s"))
    erase_reference(engine, "s")
    trace = Trace()
    root = trace.span({"gen_ai.operation.name": "invoke_agent", "session.id": "s", "input.value": "Old words."})
    chat(trace, "Before.", parent=root)
    trace.second = from_now_on().second
    chat(trace, "Afterwards.", parent=root)
    send(dana, *trace.spans)
    assert left("Old words", "Before.", "Afterwards") == ["Afterwards"]
    assert (erase_reference(engine, "s"), left("Afterwards")) == (1, [])


@pytest.mark.parametrize("second", [-100, 100])
def test_recordings_that_merge_keep_their_cases(engine, dana, second):
    developer, unnamed = engine.actor("developer"), Trace(second)
    send(dana, chat(Trace(), "Named.", "s"), chat(unnamed, "Unnamed."))
    suite = suites.create(developer, "both")
    suites.add(developer, suite.pk, list(Task.objects.values_list("pk", flat=True)))
    before = {case.message.text: case.pk for case in suite.cases.all()}
    send(dana, unnamed.span({"session.id": "s"}))
    in_order = ["Unnamed.", "Named."] if second < 0 else ["Named.", "Unnamed."]
    task = Task.objects.get(identity__isnull=False)
    after = [(case.pk, case.task, case.turn, case.message.text) for case in suite.cases.order_by("turn")]
    assert after == [(before[text], task, turn, text) for turn, text in enumerate(in_order, 1)]


def test_spans_as_an_earlier_release_stored_them_are_found_and_its_erasures_hold(engine, dana):
    gone = Trace()
    send(dana, chat(gone, "Long gone.", "old"))
    Spans.objects.update(data=b"")
    Task.objects.update(erased_at=timezone.now())
    dana.export(shared_trace().spans)
    Spans.objects.filter(task=None, size=0).delete()
    Spans.objects.update(session="", reference="")

    migration = importlib.import_module("loops.ingest.migrations.0003_find_spans_by_name")
    migration.remember_erasures(apps, None)
    migration.note_names(apps, None)
    Task.objects.update(erased_at=None)  # The audit log has no erasure of it.
    erase_reference(engine, "bob")
    send(dana, chat(gone, "Came late."), chat(Trace(), "Came late too.", "old"))
    assert left(*ALICE, *BOB, "Came late") == ALICE
