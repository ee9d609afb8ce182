"""What an auditor can find, and what the pages and exports say of how it was found."""

import csv
import io
import re

import pytest
from django.urls import reverse

from console.pages.audit import views
from loops.actions import privacy
from loops.audit import history
from loops.audit.models import Entry
from loops.insight import indexer
from loops.insight.search import naming
from tests.audit.tampering import tamper
from tests.audit.test_pages import listed, text
from tests.support.bank import refund_call
from tests.support.pages import words
from tests.support.provider import propose


def ask(engine, order="A1", amount=10, **options):
    return engine.run(propose(refund_call(amount, order)), **options).operations.get()


def test_the_box_takes_an_order_a_reference_or_an_id(engine, bank, monkeypatch):
    one, other = ask(engine, "A-1003", reference="T-7 "), ask(engine, "B-2", reference="#")
    indexer.catch_up()
    client = engine.client("auditor")
    for typed in ("a1003", "A-1003", " t-7", one.pk, f"{one.task_id.upper()} "):
        assert listed(client, q=typed) == [one], typed
    assert (listed(client, q="#"), listed(client, q="A-9"), listed(client, q="?")) == ([other], [], [])
    for typed in (one.pk, one.task_id):
        assert {e.operation for e in client.get(reverse("audit_log"), {"task": typed}).context["entries"]} == {one.pk}
    monkeypatch.setattr(naming, "MOST_TASKS", 1)
    vague = client.get("/audit/?q=refund")
    assert (vague.status_code, "Give a whole order number" in vague.text) == (422, True)


def test_names_are_found_in_any_case(engine, bank):
    operation = engine.approve(ask(engine, by=engine.actor("Émile", "operator")), by="Bob")
    client = engine.client("auditor")
    assert listed(client, approver=" bob ", requester="émile", agent="SHOP", tool="Refund") == [operation]
    assert client.get(reverse("audit_log"), {"actor": "BOB"}).context["entries"]


@pytest.mark.parametrize("busy", [{"approver": "bob"}, {"agent": "shop"}, {"requester": "operator"}])
def test_a_busy_filter_lists_the_same_and_is_counted_afterwards(engine, bank, monkeypatch, busy):
    for order in "AB":
        engine.approve(ask(engine, order), by="bob")
    engine.serve(*bank.tools, name="other")
    ask(engine, "C", agent="other", by=engine.actor("di", "operator"))
    client = engine.client("auditor")
    few = listed(client, **busy)
    monkeypatch.setattr(history, "_FEW", 1)
    assert (listed(client, **busy), len(few)) == (few, 2)
    counting = re.search(r'hx-get="(\?[^"]+count=1)"', client.get("/audit/", busy).text)[1].replace("&amp;", "&")
    counted = client.get(f"/audit/{counting}", headers={"HX-Request": "true"})
    assert words(counted).startswith("Operations 2 Outcome Succeeded 2")
    assert "Operations 2 Outcome" in words(client.get(f"/audit/{counting}"))


def test_an_export_logs_its_filters_and_no_content(engine, bank):
    operation = ask(engine, "A-1003\u202e", reference="T-\u202e7")
    indexer.catch_up()
    client, filters = engine.client("auditor"), {"q": "A-1003", "tool": "refund", "state": "pending"}
    (row,) = csv.DictReader(io.StringIO(text(client.get(reverse("audit_csv"), filters))))
    assert (row["reference"], "A-1003\\u202e" in row["arguments"], "\u202e" in str(row)) == ("T-[U+202E]7", True, False)
    assert Entry.objects.last().said["filters"] == {"ids": [operation.task_id], "tool": "refund", "state": "pending"}
    text(client.get(reverse("audit_csv"), {"approver": "Kim of High Street", "exceptions": 1}))
    assert Entry.objects.last().said["filters"] == {"approver": "(not a name)", "exceptions": True}


def test_a_finding_links_to_its_record_and_its_entry(engine, refund):
    tamper("UPDATE loops_operation SET tool = 'other'")
    client = engine.client("auditor")
    strip = text(client.post(reverse("audit_verify"), follow=True)).partition("does not verify")[2].partition("</p>")[0]
    record, entry = re.findall(r'href="([^"]+)"', strip)
    assert record == reverse("receipt", args=[refund.pk])
    assert client.get(entry).context["entries"][0].kind == "operation.propose"


def test_times_are_in_the_zone_of_the_filters(engine, refund):
    client = engine.client("auditor")
    for name in ("audit", "audit_log", "audit_roles"):
        table = text(client.get(reverse(name))).partition("<table")[2]
        assert set(re.findall(r'data-style="(\w+)"', table)) == {"utc"}


def test_a_receipt_does_not_say_that_anyone_saw_what_policy_approved(engine, bank):
    bank.approvals = lambda _: 0
    receipt = words(engine.client("auditor").get(reverse("receipt", args=[ask(engine).pk])))
    assert ("What policy approved, unseen" in receipt, "What was shown" in receipt) == (True, False)


def test_a_stray_space_hides_no_reference(engine, bank):
    stored = [engine.run(reference=reference) for reference in ("T-7", "T-7 ", "t-7", "T-77")]
    assert privacy.find(engine.actor("admin"), reference=" T-7") == stored[:2]
    rows = engine.client("operator").get("/tasks/", {"reference": "t-7 "}).context["tasks"]
    assert [row.task for row in rows] == stored[2::-1]


def test_many_operations_are_listed_at_once_and_counted_afterwards(engine, bank, monkeypatch):
    for order in "AB":
        ask(engine, order)
    client = engine.client("auditor")
    few = listed(client, tool="refund")
    monkeypatch.setattr(history, "_QUICK_TO_COUNT", 1)
    assert (listed(client, tool="refund"), len(few)) == (few, 2)
    assert "Counting…" in words(client.get("/audit/"))
    assert words(client.get("/audit/?count=1", headers={"HX-Request": "true"})).startswith("Operations 2 Outcome")


@pytest.mark.parametrize("kind", ["operation", "decision", "task", "account", "writes"])
def test_paging_through_a_kind_gives_all_its_entries_in_order(engine, bank, monkeypatch, kind):
    for order in "ABC":
        engine.approve(ask(engine, order))
    monkeypatch.setattr(views, "PAGE_SIZE", 2)
    client, numbers, before = engine.client("auditor"), [], ""
    while before is not None:
        shown = client.get(reverse("audit_log"), {"kind": kind, "before": before}).context
        numbers, before = numbers + [entry.number for entry in shown["entries"]], shown["older"]
    assert numbers == [entry.number for entry in Entry.objects.filter(kind__startswith=kind).order_by("-number")]


def test_an_empty_result_still_suggests_tools_and_says_that_the_index_is_behind(engine, bank):
    engine.run(propose(refund_call(5, "A-1003")))
    client = engine.client("auditor")
    page = client.get("/audit/?q=A-1003&tool=ref").text
    assert '<option value="refund">' in page and "still being indexed" in page
    indexer.take_batch()
    assert "still being indexed" not in client.get("/audit/?q=A-1003").text
