"""Amounts, samples and statements on the auditor's pages, and finding an order there."""

import csv
import hashlib
import html
import io
import re

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile

from loops import Accepted, Preview, ToolError
from loops.actions import accounts, decisions, privacy
from loops.audit.models import Entry
from loops.audit.verify import verify
from loops.insight import indexer
from loops.models import Operation
from tests.audit.books import Till
from tests.audit.from_the_docs import books_in
from tests.support.bank import raises


@pytest.fixture
def auditor(engine):
    return engine.client("auditor")


def listed(page):
    return set(re.findall(r'data-item-link href="/audit/operations/(op_\w+)/"', page.text))


def rows_of(response):
    return list(csv.DictReader(io.StringIO(b"".join(response).decode("utf-8-sig"))))


def figures(page):
    found = re.findall(r'<a href="(\?[^"]*)">([^<]*) <b>([^<]*)</b></a>', page.text)
    return [(html.unescape(link), label, value) for link, label, value in found]


def test_what_was_sent_is_totalled_exactly_by_currency_and_filtered_by_amount(engine, auditor):
    till = Till(engine)
    small, large, yen = till.paid("a", "9.10"), till.paid("b", "1234567890123456.20"), till.paid("c", "500", "JPY")
    till.reply = lambda: Accepted("d")
    accepted = engine.approve(till.pending("40"))
    till.reply = raises(ToolError("NO", "Declined."))
    engine.approve(till.pending("7000"))
    till.pending("8000")
    page = auditor.get("/audit/")
    sums = {value: listed(auditor.get(f"/audit/{link}")) for link, _, value in figures(page) if "currency" in link}
    expected = {"1,234,567,890,123,465.30 EUR": {small.pk, large.pk}, "40.00 EUR": {accepted.pk}, "500 JPY": {yen.pk}}
    assert sums == expected and "1,234,567,890,123,505.30 EUR" in page.text
    assert listed(auditor.get("/audit/?min_amount=9.1&max_amount=500")) == {small.pk, accepted.pk, yen.pk}
    assert listed(auditor.get("/audit/?min_amount=10&max_amount=500&currency=eur")) == {accepted.pk}


def test_a_token_gets_the_csv_in_which_a_negative_amount_is_a_number(engine):
    till = Till(engine)
    till.paid("=1+1", "-5.50"), till.paid("re_2", "100")
    (row,) = rows_of(engine.api("auditor").get("/api/v1/audit/operations.csv?max_amount=0"))
    assert (row["amount"], row["currency"], row["service_reference"]) == ("-5.50", "EUR", "'=1+1")
    assert Entry.objects.get(kind="audit.export").said["filters"] == {"max_amount": "0"}
    assert engine.api("auditor").get("/api/v1/audit/operations.csv?max_amount=x").status_code == 422


def test_a_bundle_proves_the_books_after_an_erasure_and_holds_no_sensitive_reference(engine, auditor):
    kept = Till(engine).paid("re_1")
    private = Till(engine, "payout", "payroll", sensitive=["id"]).paid("po_private", "7")
    for _ in ("before", "after"):
        bundle = b"".join(auditor.get("/audit/bundle.jsonl"))
        assert books_in(bundle) == {
            kept.pk: {"amount": "12.50", "currency": "EUR", "service_reference": "re_1"},
            private.pk: {"amount": "7", "currency": "EUR"},
        }
        privacy.erase(engine.actor("admin"), [kept.task_id, private.task_id])


def test_each_total_opens_as_many_rows_as_it_says_with_a_flag_chosen(engine, auditor):
    till = Till(engine)
    for order_id, by_token in (("A", False), ("A", True), ("B", True), ("C", True)):
        operation = till.pending(order_id=order_id)
        if by_token:
            body = {"digest": operation.digest, "reason": "No."}
            engine.api("approver").post(f"/api/v1/operations/{operation.pk}/reject", body, "application/json")
        else:
            decisions.reject(engine.actor("approver"), operation.pk, operation.digest, "No.")
        engine.work()
    shown = figures(auditor.get("/audit/?flag=repeated"))
    assert ("Decided by token", "1") in [(label, value) for _, label, value in shown]
    for link, _, value in shown:
        assert len(listed(auditor.get(f"/audit/{link}"))) == int(value)


def test_a_receipt_has_the_warnings_of_its_approval_and_tells_a_later_repeat_from_an_earlier(engine, auditor):
    till = Till(engine)
    first, second = till.paid("re_1", order_id="A"), till.paid("re_2", order_id="A")
    till.paid("re_3", order_id="A")
    of_first, of_second = (auditor.get(f"/audit/operations/{each.pk}/").text for each in (first, second))
    assert "<dt>Repeats</dt>" not in of_first and "<dt>Later repeated by</dt>" in of_first
    assert "<dt>Repeats</dt>" in of_second and "beside this warning" not in of_first
    assert "This may be a repeat. One write like it was already sent." in of_second
    second.decisions.update(warnings="")
    assert "in: warnings" in verify().problems[0]


def test_a_sample_is_seeded_logged_once_and_printed_whole(engine, auditor):
    till = Till(engine)
    ids = [till.pending().pk for _ in range(5)]
    address = auditor.get("/audit/?tool=pay&sample=2").url
    seed = address.rpartition("seed=")[2]
    drawn = set(sorted(ids, key=lambda each: hashlib.sha256(f"{seed}:{each}".encode()).hexdigest())[:2])
    page, query = auditor.get(address), address.partition("?")[2]
    assert (listed(page), figures(page)) == (drawn, []) and "A sample of 2 from 5" in page.text
    assert {row["operation"] for row in rows_of(auditor.get(f"/audit/operations.csv?{query}"))} == drawn
    receipts = auditor.get(f"/audit/sample/?{query}").text
    assert {each for each in ids if each in receipts} == drawn and receipts.count("The records agree") == 2
    said = Entry.objects.get(kind="audit.sample").said
    assert (said["seed"], said["population"], set(said["drawn"])) == (seed, 5, drawn)
    assert auditor.get("/audit/operations.csv?sample=2").status_code == 422


def test_an_order_is_found_in_a_summary_a_context_or_by_the_services_reference(engine, auditor):
    till = Till(engine)
    till.tool.hooks.pop("preview")
    till.tool.preview(lambda order_id, amount, currency: Preview("Refund order SUM-77"))
    operation = till.paid("re_9x", context={"order": "CTX-88"})
    indexer.catch_up()
    for typed in ("SUM-77", "ctx-88", "re_9x"):
        assert listed(auditor.get("/audit/", {"q": typed})) == {operation.pk}
    privacy.erase(engine.actor("admin"), [operation.task_id])
    assert [listed(auditor.get("/audit/", {"q": typed})) for typed in ("SUM-77", "re_9x")] == [set(), {operation.pk}]


def test_a_sensitive_reference_finds_nothing(engine, auditor):
    Till(engine, sensitive=["id"]).paid("po_private")
    indexer.catch_up()
    assert listed(auditor.get("/audit/", {"q": "po_private"})) == set()


def test_an_exact_reference_brings_no_lookalike_and_looser_finds_are_marked(engine, auditor):
    till = Till(engine)
    exact, alike = till.pending(reference="TK2-1"), till.pending(reference="TK-21")
    mention = till.pending(prompt="As in ticket TK2-1.")
    indexer.catch_up()
    page = auditor.get("/audit/", {"q": "tk2-1"})
    assert (listed(page), page.text.count("Only mentions it")) == ({exact.pk, mention.pk}, 1)
    page = auditor.get("/audit/", {"q": "TK21"})
    assert (listed(page), page.text.count("Spelled otherwise")) == ({exact.pk, alike.pk, mention.pk}, 3)


def test_the_log_is_filtered_by_the_account_changed_and_shows_the_value_before(engine, auditor):
    sam, _ = engine.actor("sam", "operator").account, engine.actor("samantha", "operator")
    accounts.set_access(engine.actor("admin"), sam, ["approver"], [], ["finance"])
    page = auditor.get("/audit/log/?account=Sam").text
    assert page.count('<tr id="entry-') == 2
    assert "Roles: <del>operator</del> → <ins>approver</ins>" in page and "Groups: <del>none</del>" in page


def test_an_uploaded_statement_offers_its_columns_links_receipts_and_exports(engine, auditor):
    operation = Till(engine, sensitive=["id"]).paid("po_private")
    before = list(Operation.objects.values())

    def send(step, **more):
        file = SimpleUploadedFile("s.csv", b"Payouts\nReference;Amount\npo_private;12,51\n=cmd<b>;900\n")
        given = {"tool": "pay", "since": "2020-01-01", "until": "2020-01-31", "id": "Reference", "amount": "Amount"}
        return auditor.post("/audit/statement/", {"file": file, "step": step, **given, **more})

    assert '<option value="Reference" selected>' in send("columns", id="").text
    assert not Entry.objects.filter(kind="audit.statement").exists()
    page = send("check").text
    assert "2 exceptions" in page and f"/audit/operations/{operation.pk}/" in page and "=cmd&lt;b&gt;" in page
    exported = rows_of(send("export"))
    assert [(row["verdict"], row["line"], row["id"], row["amount"]) for row in exported] == [
        ("different", "3", "", "12.50"),
        ("unapproved", "4", "'=cmd<b>", ""),
    ]
    assert "po_private" not in page + str(exported)
    refused = send("check", amount="Gross")
    assert refused.status_code == 422 and "no column &#x27;Gross&#x27;" in refused.text
    assert list(Operation.objects.values()) == before
