import html
import re

import pytest

from loops import ExternalAgent
from loops.actions import tasks, trials
from loops.core.masking import HIDDEN
from loops.evals.models import Case, Run, Suite
from loops.insight import indexer
from loops.runner import agent_registry
from tests.evals.lab import look, refund
from tests.support.pages import assert_accessible, words
from tests.support.provider import answer, http_error
from tests.support.web import live_server  # noqa: F401


@pytest.fixture
def client(engine):
    return engine.client("developer")


def ticked(page):
    return re.findall(r'name="chosen" value="(\w+)" checked', page.text)


def add_link(page):
    return html.unescape(re.search(r'href="([^"]+)">Add to a suite', page.text)[1])


def test_a_task_a_filtered_list_and_a_search_are_added(lab, client, engine):
    approved, rejected = lab.judged(prompt="The kettle."), lab.judged("reject", prompt="The lamp.")
    waiting = lab.judged("", refund(1), prompt="The lamp, again.")
    tasks.follow_up(engine.actor("operator"), approved.pk, "Thanks.")
    engine.work()
    indexer.catch_up()
    address = add_link(client.get(f"/tasks/{approved.pk}/"))
    page = client.get(address)
    assert ticked(page) == ["1", "2"]
    assert 'Expects refund {"order_id": "A1", "amount": 60, "note": ""}' in words(page)
    assert "1 to 64 letters" in client.post(address, {"name": "a b", "chosen": "2"}).text
    assert "Added 1 case." in words(client.post(address, {"name": "first", "chosen": "2"}, follow=True))
    suite = Suite.objects.get()
    assert ticked(client.get(add_link(client.get("/tasks/?code=REJECTED")))) == [rejected.pk]
    address = add_link(client.get("/search/?q=lamp"))
    found = ticked(client.get(address))
    assert set(found) == {rejected.pk, waiting.pk}
    done = client.post(address, {"suite": suite.pk, "chosen": [*found, approved.pk]}, follow=True)
    assert "Added 2 cases. Left out: 1 case already there, 1 task with no case." in words(done)
    assert client.post(address, {"name": "first", "chosen": found}).status_code == 409


def test_a_run_says_what_it_will_cost_before_it_starts(lab, client):
    address = f"/evals/suites/{lab.suite(lab.judged()).pk}/run/"
    assert "to see a cost" in words(client.get(address))
    chosen = {"agent": "candidate", "repeat": "2"}
    assert re.search(r"cost about \$\d.* about 6 requests", words(client.get(address, chosen)))
    assert not Run.objects.exists()
    started = client.post(address, chosen, follow=True)
    assert ("Cancel the run" in started.text, Run.objects.get().repeat) == (True, 2)
    assert client.post(address, chosen).status_code == 409
    cancelled = client.post(f"/evals/runs/{Run.objects.get().pk}/cancel/", follow=True)
    assert ("cancelled by developer" in cancelled.text, 'id="run" hx-get' in cancelled.text) == (True, False)
    for page in (cancelled, client.get(address.removesuffix("run/")), client.get("/evals/")):
        assert ("Stopped, none judged" in page.text, re.search(r"\b0%|\b0 of", words(page))) == (True, None)


def test_a_suite_is_not_made_empty_and_the_tasks_that_are_left_out_are_named(lab, client):
    waiting, decided = lab.judged("", refund(1), prompt="The lamp."), lab.judged("approve", refund(2, "B"))
    refused = client.post("/evals/add/", {"name": "first", "chosen": waiting.pk})
    assert (refused.status_code, Suite.objects.exists()) == (422, False)
    made = client.post("/evals/add/", {"name": "first", "chosen": [waiting.pk, decided.pk]}, follow=True)
    for page in (refused, made):
        assert "Left out 1 The lamp. No turn has ended" in words(page)
        assert f'href="/tasks/{waiting.pk}/"' in page.text


def test_a_run_during_an_outage_hides_no_regression(lab, client, settings):
    settings.EVAL_CASES_AT_ONCE = 1
    suite = lab.suite(*(lab.judged("", answer("Hello."), prompt=prompt) for prompt in ("First", "Second")))
    good, half = lab.run(suite), lab.run(suite, answer("Hi."), http_error(402))
    down = lab.run(suite, http_error(402), http_error(402))
    bad, again = (lab.run(suite, *[refund(1), answer("Paid.")] * 2) for _ in range(2))

    def shown(run, **query):
        return words(client.get(f"/evals/runs/{run.pk}/", query))

    assert "1 of 1 passed, 1 not judged" in shown(half)
    assert "1 could not be compared" in shown(half)
    assert ("Nothing could be compared" in shown(down), "No case that passed" in shown(down)) == (True, False)
    assert re.search(f"Newly fails 2 .*First Passed in run {half.pk} .*Second Passed in run {good.pk}", shown(bad))
    assert ("Failed before too 2" in shown(again), "No case that passed fails now" in shown(again)) == (True, True)
    for baseline in (good, down):
        assert re.search(f"Newly fails 2 .* changed since run {baseline.pk}", shown(again, against=baseline.pk))
    assert client.get(f"/evals/runs/{bad.pk}/", {"against": again.pk}).status_code == 404


def test_a_run_leads_with_what_is_new_and_opens_each_case_in_compare(lab, client, engine, settings):
    settings.EVAL_CASES_AT_ONCE = 1
    breaks, mends = lab.judged(prompt="<b>Breaks</b>"), lab.judged("reject", prompt="Mends")
    suite = lab.suite(breaks, mends)
    tasks.follow_up(engine.actor("operator"), breaks.pk, "A later turn.")
    engine.work()
    first = lab.run(suite, refund(60), answer("A"), refund(60), answer("B"), agent="shop")
    trials.give_up(lab.start(suite), None, "Cut short.")
    engine.serve(lab.bank.tools[1], name="candidate", instructions="Be generous.", model={"max_tokens": 9})
    run = lab.run(suite, refund(600), answer("A"), answer("B"))
    page = client.get(f"/evals/runs/{run.pk}/")
    assert re.search(
        rf"Newly fails 1 Failed <b>Breaks</b> Passed in run {first.pk} Different refund amount is 600; 60 was approved "
        rf"Mended 1 Passed Mends Failed in run {first.pk} "
        rf"What changed since run {first.pk} .* model.max_tokens null → 9 Tools get_order a read tool → —",
        words(page),
    )
    assert "Be <del>careful.</del><ins>generous.</ins>" in page.text
    grid = client.get(f"/evals/suites/{suite.pk}/")
    assert "<b>Breaks</b> Failed Inconclusive Passed Mends Passed Inconclusive Failed" in words(grid)
    compared = words(client.get(re.search(r'href="([^"]+\?case=\d+)"', grid.text)[1], follow=True))
    assert ("60 was approved" in compared, "A later turn." in compared) == (True, False)
    assert client.get("/tasks/").text.count("data-item-link") == 2


def test_a_correction_keeps_the_hidden_values_that_were_left_alone(lab, client):
    lab.serve(sensitive=["note"])
    suite = lab.suite(lab.judged("approve", refund(60, note="swordfish"), prompt="swordfish"))
    address = f"/evals/cases/{suite.cases.get().pk}/"
    shown = f'refund {{"order_id": "A1", "amount": 60, "note": "{HIDDEN}"}}'
    assert shown in words(client.get(address))
    client.post(address, {"writes": shown + "\r\n", "must_say": " sorry \r\n\r\n"})
    assert Case.objects.get().corrected == {"must_say": ["sorry"]}
    page = client.post(address, {"writes": shown.replace("60", "45")}, follow=True)
    assert ("swordfish" in page.text, "Corrected." in page.text) == (False, True)
    assert lab.outcome(suite, refund(45, note="swordfish")) == ("passed", [])
    for typed, problem in [
        ({"writes": "refund {oops"}, "Write 1: arguments: not valid JSON"),
        ({"must_not_call": "refnud"}, "No agent has a tool called 'refnud'"),
        ({"writes": f'get_order {{"order_id": "{HIDDEN}"}}'}, "Type the value in its place"),
        ({"writes": 'refund {"order": "A1", "amount": 5}'}, "Write 1: refund would refuse it: "),
        ({"writes": 'refund {"order_id": "A1", "amount": "5.5"}'}, "refund would refuse it: amount: "),
        ({"writes": 'get_order {"order_id": "A1"}'}, "get_order is a read"),
        ({"writes": shown, "must_not_call": "refund"}, "also among the"),
        ({"must_say": "So sorry", "must_not_say": "SORRY"}, "part of the words that the answer must hold"),
        ({"must_say": "x" * 501}, "at most 500 characters"),
    ]:
        refused = client.post(address, typed)
        assert (refused.status_code, problem in words(refused)) == (422, True)
    client.post(address, {"reset": ""})
    assert Case.objects.get().correction == ""
    client.post(f"{address}remove/")
    assert client.post(f"/evals/suites/{suite.pk}/delete/").status_code == 302
    assert "No suite yet" in client.get("/evals/").text


def test_in_a_browser_the_estimate_follows_the_form_and_the_run_updates_itself(lab, engine, live_server, sign_in):  # noqa: F811
    suite = lab.suite(task := lab.judged(prompt="Please refund the kettle, " * 9))
    lab.run(suite, look(), refund(60), agent="shop")
    page = sign_in(live_server.url, "developer", engine.PASSWORD)
    page.goto(f"/evals/suites/{suite.pk}/run/")
    page.select_option("[name=agent]", "candidate")
    page.get_by_text("This will cost about").wait_for()
    assert_accessible(page)
    lab.provider.script[:] = [refund(600)]
    page.get_by_text("Start the run").click()
    page.get_by_text("Cancel the run").wait_for()
    lab.finish(Run.objects.latest("pk"))
    page.get_by_text("Newly fails").wait_for()
    page.set_viewport_size({"width": 390, "height": 800})
    assert_accessible(page)
    page.keyboard.press("j")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    assert "/compare/" in page.url
    assert_accessible(page)
    case = suite.cases.get()
    for address in ("", f"suites/{suite.pk}/", f"cases/{case.pk}/", "add/", f"add/?task={task.pk}"):
        page.goto(f"/evals/{address}")
        assert_accessible(page)


@pytest.mark.parametrize("page", ["fork", "replay"])
def test_with_only_outside_agents_the_page_says_what_is_missing(lab, client, page):
    task = lab.judged()
    agent_registry.agents().clear()
    agent_registry.agents()["desk"] = ExternalAgent("desk")
    said = words(client.get(f"/tasks/{task.pk}/{page}/"))
    assert ("desk has no model here" in said, "No agent is served" in said) == (True, False)
