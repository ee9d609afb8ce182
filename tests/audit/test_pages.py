"""The auditor's pages and files, and the privacy page."""

import csv
import io
import json
from datetime import UTC, datetime
from unittest import mock

import pytest
from django.urls import reverse
from hypothesis import given
from hypothesis import strategies as st

from console.pages.audit import spreadsheet, views
from loops.actions import accounts, auditing, decisions, privacy
from loops.audit import checkpoints, people
from loops.audit.models import Entry
from loops.audit.verify import verify
from loops.models import SYSTEM, Task
from tests.audit.tampering import tamper
from tests.support.bank import Bank, raises, refund_call
from tests.support.provider import propose


def text(response):
    assert response.status_code == 200
    return b"".join(response.streaming_content).decode() if response.streaming else response.text


def listed(client, name="audit", **query):
    return [row["operation"] for row in client.get(reverse(name), query).context["rows"]]


def test_filters_totals_exceptions_and_the_csv_agree(engine, bank, refund, monkeypatch):
    engine.serve(*bank.tools, name="bills", team="billing")
    plain = engine.run(
        propose(refund_call(1, "B")), agent="bills", by=engine.actor("di", "operator", teams=["billing"])
    )
    plain = plain.operations.get()
    bank.after_paying = raises(ConnectionError())
    unknown = engine.approve(engine.run(propose(refund_call(1, "C"))).operations.get())
    client, today = engine.client("auditor"), refund.created_at.date()
    for query, expected in [
        ({"since": today, "until": unknown.created_at.date(), "tool": "refund"}, [unknown, plain, refund]),
        *(
            ({name: value}, [plain])
            for name, value in {"agent": "bills", "requester": "di", "state": "pending"}.items()
        ),
        *(({name: value}, [refund]) for name, value in {"approver": "sam", "flag": "edited"}.items()),
        *(({name: value}, []) for name, value in {"until": "2001-01-01", "tool": "x", "approver": "nobody"}.items()),
        ({"flag": "unknown"}, [unknown]),
    ]:
        assert listed(client, **query) == expected
        rows = csv.DictReader(io.StringIO(text(client.get(reverse("audit_csv"), query)).removeprefix("\ufeff")))
        assert [row["operation"] for row in rows] == [operation.pk for operation in expected]
    totals = client.get("/audit/").context["totals"]
    assert (totals.operations, totals.flagged, +totals.flags) == (3, 2, {"edited": 1, "unknown": 1})
    assert listed(client, "audit_exceptions") == [unknown, refund]
    monkeypatch.setattr(views, "PAGE_SIZE", 2)
    monkeypatch.setattr(auditing, "_AT_ONCE", 1)
    assert listed(client, before=client.get("/audit/").context["older"]) == [refund]
    assert text(client.get(reverse("audit_csv"), {"exceptions": 1})).count("\r\n") == 3
    assert Entry.objects.last().kind == "audit.export"


@pytest.mark.slow
@pytest.mark.parametrize("name", ["audit", "audit_log", "audit_roles", "audit_csv", "audit_bundle", "privacy"])
def test_no_query_breaks_a_page(engine, name):
    client = engine.client("both", "auditor", "admin")
    fields = ("since", "until", "on", "before", "task", "reference", "tool", "actor", "flag", "q", "approver")
    for value in ("\x00", "9999-12-31", "0001-01-01", "9" * 30, "-1", "é"):
        for field in fields:
            assert client.get(reverse(name), {field: value}).status_code in (200, 404, 422)


@given(st.text("=+-@＝ \t\r\n;,\"'a1\ufeff"), st.sampled_from(",;\t"))
def test_no_cell_is_a_formula_whatever_the_separator(cell, separator):
    line = io.StringIO()
    csv.writer(line, quoting=csv.QUOTE_ALL).writerow(["id", spreadsheet.inert(cell)])
    cells = [cell for row in csv.reader(io.StringIO(line.getvalue(), newline=""), delimiter=separator) for cell in row]
    assert not any(cell.lstrip().startswith(tuple("=+-@＝")) for cell in cells)


def test_the_receipt_tells_the_whole_story_and_owns_up_to_a_changed_record(engine, refund):
    client, url = engine.client("auditor"), reverse("receipt", args=[refund.pk])
    accounts.set_access(SYSTEM, engine.actor("sam").account, ["operator"], [])
    rest = text(client.get(url))
    story = "Please help.", "Refund $30", "Edited by lee", "Refund $20", "Approved by sam", "Roles then: approver"
    for step in (*story, "Sent to the tool", "Succeeded", "The records agree"):
        rest = rest[rest.index(step) :]
    tamper("UPDATE loops_decision SET note = 'x'")
    assert "does not agree with the log" in text(client.get(url))
    assert "The log does not verify.</strong> Decision" in text(client.post(reverse("audit_verify"), follow=True))


def test_the_button_cannot_clear_what_a_checkpoint_showed(engine, refund, tmp_path):
    client, head = engine.client("auditor"), checkpoints.present_head()
    (tmp_path / "true.json").write_text(checkpoints.signed(head))
    head.length += 1000
    (tmp_path / "ahead.json").write_text(checkpoints.signed(head))

    def pressed():
        return text(client.post(reverse("audit_verify"), follow=True))

    assert verify(tmp_path / "mistyped.json").problems and "Verified up to" in pressed()
    verify(tmp_path / "ahead.json")
    assert "rolled back" in (page := pressed()) and "A later run passed" in page and "Verified up to" not in page
    verify(tmp_path / "true.json")
    assert "Verified up to" in pressed()


@pytest.mark.parametrize("back", ["/audit/log/?kind=task", "//elsewhere.invalid/audit/", "/audit/\r\nX: y", ""])
def test_verifying_returns_to_the_audit_view_that_was_open(engine, back):
    response = engine.client("auditor").post(reverse("audit_verify"), {"next": back})
    assert response.url == (back if "kind" in back else "/audit/")


def test_roles_on_a_past_date_include_those_held_for_a_moment(engine):
    for day, roles in [(1, ["operator"]), (5, ["approver"]), (5, ["auditor"])]:
        with mock.patch("django.utils.timezone.now", return_value=datetime(2020, 1, day, 9, tzinfo=UTC)):
            accounts.set_access(SYSTEM, engine.actor("sam", *roles).account, roles, [])
    client = engine.client("auditor")
    days = {"2019-12-31": [], "2020-01-04": ["operator"], "2020-01-05": ["operator", "approver", "auditor"]}
    for day, roles in (days | {"2020-01-06": ["auditor"]}).items():
        assert [e.said["roles"][0] for e in client.get(reverse("audit_roles"), {"on": day}).context["held"]] == roles


@pytest.mark.parametrize(
    "change",
    [
        "time = 'soon'",
        "time = '2026-01-01'",
        "facts = '{'",
        "facts = '[]'",
        "facts = '{}'",
        """facts = '{"account": "\\ud800", "roles": 1, "teams": [], "revision": [], "verdict": [], "\\ud800": 1}'""",
    ],
)
def test_spoiled_entries_break_no_page_and_are_named(engine, refund, change):
    client, sam = engine.client("both", "auditor", "admin"), accounts.find("sam")
    accounts.issue_token(SYSTEM, sam, may_decide=True)
    accounts.reset_password(SYSTEM, sam, "a long new password")
    tamper(f"UPDATE audit_entry SET {change}")
    pages = [reverse(name) for name in ("audit", "audit_log", "audit_bundle", "password")]
    for page in (*pages, reverse("account", args=[sam.pk]), reverse("receipt", args=[refund.pk])):
        assert text(client.get(page))
    created = Entry.objects.filter(kind="account.create").first()
    assert f"entry {created.number}</a>" in text(client.get(reverse("audit_roles"))).partition("cannot be read")[2]


def test_a_spoiled_entry_hides_no_later_fault(engine, refund):
    first = Entry.objects.filter(kind="account.create").first().number
    tamper(f"UPDATE audit_entry SET facts = '{{' WHERE number = {first}", "UPDATE loops_operation SET tool = 'other'")
    problems = verify().problems
    assert problems[0].startswith(f"Entry {first} ") and any(refund.pk in problem for problem in problems)


def test_the_log_is_in_plain_words_and_filters_by_kind(engine, refund):
    client = engine.client("auditor")
    said = {entry.in_words for entry in client.get(reverse("audit_log")).context["entries"]}
    assert {"Write proposed", "Edited", "Approved", "Sent to the tool"} <= said
    assert not [words for words in said if "." in words]
    privacy.erase(engine.actor("admin"), [refund.task_id])
    erasures = client.get(reverse("audit_log"), {"kind": "task.erase"}).context["entries"]
    assert [entry.task for entry in erasures] == [refund.task_id]


def test_an_approver_whom_an_admin_made_is_a_credential_that_passed_through_them(engine):
    admin = engine.actor("admin")
    for name, role in (("made-approver", "approver"), ("made-operator", "operator")):
        accounts.create(admin, name, "a long first password", [role], [])
    handed = people.handed_out_before(datetime.max.replace(tzinfo=UTC))
    assert [(entry.actor, entry.said["account"]) for entry in handed] == [("admin", "made-approver")]


def test_a_masked_value_is_in_no_page_or_export(engine):
    secret = "DE-4455-6677"
    engine.serve(*Bank(sensitive=["order_id"]).tools)
    task = engine.run(propose(refund_call(5, secret)), prompt=f"Refund {secret} \ud800.", reference=secret)
    operation = task.operations.get()
    decisions.reject(engine.actor("approver"), operation.pk, operation.digest, f"Not {secret}.")
    engine.work()
    client, url = engine.client("both", "auditor", "admin"), reverse("privacy", query={"task": task.pk})
    pages = [reverse(name) for name in ("audit", "audit_log", "audit_csv", "audit_bundle")]
    shown = [text(client.get(page)) for page in (*pages, reverse("receipt", args=[operation.pk]), url)]
    exported = text(client.post(url, {"action": "export"}))
    assert not [page for page in (*shown, exported) if secret in page]
    assert json.loads(exported)["tasks"][0]["transcript"][0]["text"] == "Refund •••••• \ud800."
    assert (Entry.objects.last().kind, Entry.objects.last().task) == ("task.export", task.pk)


def test_erasure_takes_a_confirmation_of_the_very_tasks_shown(engine, refund):
    client, url = engine.client("both", "auditor", "admin"), reverse("privacy", query={"reference": "TICKET-1"})
    form = {"action": "erase", "confirm": "erase", "listed": client.get(url).context["listed"]}
    assert client.post(url, form | {"confirm": ""}).status_code == 422
    later = engine.run(reference="TICKET-1")
    assert client.post(url, form).status_code == 409
    assert not Task.objects.exclude(erased_at=None).exists()
    privacy.erase(SYSTEM, [later.pk])
    assert "Erased the content of 1 task." in text(client.post(url, form, follow=True))
    receipt = text(client.get(reverse("receipt", args=[refund.pk])))
    assert ("Approved by sam" in receipt, "The records agree" in receipt, "$20" in receipt) == (True, True, False)
    assert "Content erased" in text(client.get("/audit/"))
