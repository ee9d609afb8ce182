"""The report: each figure is right, equals the list that it opens, and keeps to the reader's teams and role."""

import html
import re
from datetime import timedelta
from importlib import import_module

import pytest
from django.apps import apps
from django.utils import timezone
from playwright.sync_api import expect

from console.pages.report import views
from loops import Approvers
from loops.actions import decisions, privacy, switch
from loops.insight.models import Wait, WaitTotal
from loops.models import SYSTEM, Decision, Operation
from tests.support.office import approve, ask, decide, now
from tests.support.pages import assert_accessible, words

REPORT = "/approvals/report/"
HOUR = 3600


@pytest.fixture
def history(engine, bank, monkeypatch):
    """Two days at a shop. Gives the write that a lead approved."""
    for model in (Operation, Decision):  # A default would not follow the engine's clock.
        monkeypatch.setattr(model._meta.get_field("created_at"), "get_default", timezone.now)
    bank.approvals = {1: 0, 10: 1, 77: 1, 600: 2, 900: Approvers("managers", "leads")}.get
    engine.serve(*bank.tools, name="billing", team="billing")
    sam, lee = engine.actor("sam", "approver", teams=["billing"]), engine.actor("lee", "approver", groups=["leads"])
    bea = engine.actor("bea", "operator", teams=["billing"])
    ask(engine, 1)  # Policy approves it.
    rejected, twice, large, sent_back, unanswered, unsent = (ask(engine, each) for each in (10, 600, 900, 10, 10, 10))
    teams_own = ask(engine, 77, agent="billing", by=bea)
    engine.pass_time(600)
    decisions.comment(sam, rejected.pk, "Odd.")
    decide(decisions.reject, sam, rejected, "No.")
    approve(sam, twice), approve(sam, teams_own)
    engine.pass_time(2 * HOUR - 600)
    approve(lee, twice), approve(lee, large)
    decide(decisions.send_back, lee, sent_back, "Why?")
    engine.work()
    switch.set_paused(SYSTEM, True)
    approve(sam, unsent)
    engine.pass_time(48 * HOUR)
    engine.work()
    assert [now(each).state for each in (large, unanswered, unsent)] == ["succeeded", "expired", "expired"]
    ask(engine), ask(engine, 77, agent="billing", by=bea)
    engine.pass_time(2 * HOUR)
    ask(engine)
    return large


def figures_of(page):
    found = re.findall(r'<a class="figure" href="([^"]+)">([^<]+)</a>', page.text)
    return [(html.unescape(url), figure) for url, figure in found]


def test_the_figures_are_what_happened(engine, history):
    shown = words(engine.client("auditor").get(REPORT))
    assert "In all 3 Under 15 min 1 15 to 60 min 0 1 to 4 h 2 4 to 24 h 0 Over a day 0" in shown
    assert "Decisions 7 Mean wait 73 min Longest 2 h Over 1 h 4 Expired 1" in shown
    assert "Any approver 6 65 min 2 h 3 1 leads or managers 1 2 h 2 h 1 –" in shown
    assert "lee 3 2 h 2 h 3 2 (66.7%) – 1 sam 4 38 min 2 h 1 3 (75%) 1 –" in shown


def test_a_list_gives_the_median_of_an_odd_or_an_even_number_of_waits(engine, history):
    client = engine.client("auditor")
    assert "The median wait is 2 h , the mean 73 min" in words(client.get(f"{REPORT}decisions/?count=decided"))
    of_sam = words(client.get(f"{REPORT}decisions/?count=decided&by=person&key=sam"))
    assert "The median wait is 10 min , the mean 38 min" in of_sam
    halves = words(client.get(f"{REPORT}decisions/?count=decided&by=group&key="))
    assert "The median wait is 65 min" in halves  # Three took 10 minutes, and three took two hours.
    assert "median" not in words(client.get(f"{REPORT}decisions/?count=decided&until=2020-01-01"))


def test_every_figure_equals_its_list_whoever_reads(engine, history, monkeypatch):
    monkeypatch.setattr(views, "PAGE_SIZE", 4)
    privacy.erase(SYSTEM, [history.task_id])
    for name, sees_billing in (("auditor", True), ("lee", False)):
        client, listed = engine.client(name), ""
        figures = figures_of(client.get(REPORT))
        assert len(figures) > 30
        engine.pass_time(HOUR)  # The requests that wait grow older, and stay in the lists that counted them.
        for url in dict(figures):
            pages = [client.get(url)]
            while more := re.search(r'href="(\?[^"]+)">Next page', pages[-1].text):
                pages.append(client.get(url.partition("?")[0] + html.unescape(more[1])))
            rows = sum(page.text.count("<tr data-item>") for page in pages)
            count, *times = re.findall(r'<span id="(?:count|mean|longest)">([^<]+)', pages[0].text)
            assert int(count) == rows, url
            assert [figure for each, figure in figures if each == url] in ([count], [count, *times]), url
            listed += " ".join(map(words, pages))
        assert ("$77" in listed, "$900" in listed) == (sees_billing, False)


def test_only_an_auditor_sees_it_by_person(engine, history):
    client = engine.client("boss", "approver", "developer", "admin", teams=["billing"])
    for path in (REPORT, f"{REPORT}decisions/?count=decided"):
        assert not re.search(r"\b(sam|lee)\b", words(client.get(path)))
    assert client.get(f"{REPORT}decisions/?count=approved&by=person&key=sam").status_code == 403

    yesterday = timezone.now().date() - timedelta(days=1)
    recent = words(client.get(REPORT, {"since": yesterday}))
    assert "Decisions – Mean wait – Longest – Over 1 h – Expired 1" in recent
    assert "Nobody decided a request on these days" in words(client.get(REPORT, {"until": "2020-01-01"}))


def test_an_upgrade_counts_earlier_decisions_as_they_would_have_been_counted(history):
    def stored():
        waits = Wait.objects.values_list("operation", "outcome", "team", "hour", "tool", "group", "person", "seconds")
        totals = WaitTotal.objects.values_list("team", "split", "key", "approved", "rejected", "expired", "slow")
        return sorted(waits), sorted(totals), sum(WaitTotal.objects.values_list("seconds", flat=True))

    waits, totals, seconds = stored()
    import_module("loops.insight.migrations.0010_count_earlier_waits").count_earlier_waits(apps, None)
    assert [pytest.approx(wait, abs=2) for wait in waits] == stored()[0]
    assert (totals, pytest.approx(seconds, abs=70)) == stored()[1:]


def test_a_bad_address_is_refused_with_its_cause(engine):
    client = engine.client("auditor")
    for query, cause in {
        "?since=soon": "valid date",
        "?since=2030-01-02&until=2030-01-01": "ends after it begins",
        "?since=0001-01-01": "at most 366 days",
        "?until=0001-01-01": "from 2000 on",
        "waiting/?up_to=99999999999999999999": "up_to:",
        "decisions/?count=all": "count:",
        "decisions/?count=slow&by=hour&key=noon": "from 0 to 23",
        "decisions/?count=slow&by=team": "by:",
        "decisions/?count=slow&by=tool&key=%00": "key:",
        "decisions/?count=slow&page=0": "page:",
    }.items():
        refused = client.get(REPORT + query)
        assert (refused.status_code in (400, 422), cause in words(refused)) == (True, True), query


def test_it_opens_from_the_inbox_and_keeps_itself_current(engine, history, live_server, sign_in):
    engine.actor("kim", "approver", "auditor")
    page = sign_in(live_server.url, "kim", viewport={"width": 375, "height": 700})
    page.get_by_role("link", name="Report").click()
    waiting = page.locator("#ages .figure").first
    expect(waiting).to_have_text("3")
    assert_accessible(page)
    page.mouse.move(0, 0)
    ask(engine)
    expect(waiting).to_have_text("4")
    waiting.click()
    expect(page.locator("tbody tr")).to_have_count(4)
