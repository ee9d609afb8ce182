import csv
import html
import re
from collections import Counter

import pytest
from django.urls import reverse
from django.utils import timezone
from hypothesis import given
from hypothesis import strategies as st

from console.pages.debug import overview_lists
from loops.actions import decisions, forks, privacy, tasks
from loops.insight.models import DailyTotal
from loops.insight.stats import tallies
from loops.models import Operation, Task
from tests.support.bank import order_call, raises, refund_call
from tests.support.pages import words
from tests.support.provider import call, completion, propose
from tests.support.transcripts import imported, user


def counts():
    return tallies.total_of(DailyTotal.objects.values_list("counts", flat=True))


def test_a_task_that_waits_goes_on_and_is_erased_counts_once(engine, bank, provider, catch_up):
    task = engine.run(propose(order_call(), refund_call(), call("made_up_name", {})))
    catch_up()
    assert (counts()["tasks"], counts()["waits"]) == ({}, {"pending": 1})
    engine.approve(task.operations.get())
    catch_up()
    provider.script.append(completion("length", "Cut"))
    tasks.follow_up(engine.actor("operator"), task.pk, "More.")
    engine.work()
    forks.fork(engine.actor("developer"), task.pk, 1, "shop", forks.Changes())
    imported(user("Hi."))
    engine.work()
    privacy.erase(engine.actor("admin"), [task.pk])
    catch_up()
    total = counts()
    assert (total["stops"], total["waits"], total["spent"]) == ({"truncated": 1}, {"approved": 1}, {"tokens": 300})
    assert (total["calls:refund"], total["calls:"]) == ({"all": 1, "succeeded": 1}, {"all": 1, "refused": 1})
    assert total["seconds:get_order"].total() == total["wait_seconds"].total() == 1


def test_each_figure_leads_to_its_tasks(engine, bank, catch_up):
    engine.serve(*bank.tools, model={"prices": {"input": 1, "output": 2}})
    refused, cut = engine.run(propose(refund_call(-1))), engine.run(completion("length", "Cut"))
    rejected = engine.run(propose(refund_call()))
    operation = rejected.operations.get()
    decisions.reject(engine.actor("approver"), operation.pk, operation.digest, "No.")
    engine.work()
    bank.after_paying = raises(ConnectionError())
    unknown = engine.run(propose(refund_call()))
    engine.approve(unknown.operations.get())
    imported(user("Hi."))
    catch_up()
    client = engine.client("developer")
    page = client.get("/overview/").text

    def tasks_behind(words):
        links = re.findall(r'<a [^>]*href="(/overview/\w+/\?[^"]+)"[^>]*>(.*?)</a>', page, re.DOTALL)
        address = next(html.unescape(url) for url, label in links if words in re.sub("<[^>]*>", "", label))
        ids = re.findall(r'href="/\w+/((?:t|op)_\w+)/', client.get(address).text.partition("<main")[2])
        return {Operation.objects.get(pk=each).task_id if each.startswith("op_") else each for each in ids}

    assert tasks_behind("Truncated") == tasks_behind("33.3% of 3") == {cut.pk}
    assert tasks_behind("66.7% · 2") == {refused.pk, rejected.pk}
    assert tasks_behind("33.3% · 1") == {unknown.pk}
    assert tasks_behind("1 rejected") == {rejected.pk}
    assert "$0.00055 in all" in page


def test_another_teams_figures_are_not_shown(engine, bank, catch_up):
    engine.serve(*bank.tools, team="hr")
    engine.run(propose(order_call()), by=engine.actor("hanna", "developer", teams=["hr"]))
    catch_up()
    assert "get_order" in engine.client("hanna").get("/overview/").text
    assert "Nothing to count" in engine.client("developer").get("/overview/?agent=shop").text
    assert engine.client("developer").get("/overview/?days=8").status_code == 422


@given(st.lists(st.floats(1e-6, 1e9), min_size=1))
def test_a_percentile_is_within_five_percent(values):
    histogram = Counter(map(tallies.bucket, values))
    assert tallies.percentile(histogram, 0.5) == pytest.approx(sorted(values)[(len(values) - 1) // 2], rel=0.05)
    assert tallies.percentile(histogram, 1) == pytest.approx(max(values), rel=0.05)


def test_one_of_two_writes_that_is_rejected_is_counted_while_the_other_waits(engine, bank, catch_up):
    task = engine.run(propose(refund_call(), refund_call(order_id="B")))
    catch_up()
    second = task.operations.order_by("pk").last()
    decisions.reject(engine.actor("approver"), second.pk, second.digest, "No.")
    engine.work()
    catch_up()
    assert counts()["writes:refund"] == {"pending": 1, "rejected": 1}


def test_tokens_and_cost_by_agent_and_day_are_the_same_as_csv_and_in_the_api(engine, bank, catch_up):
    engine.serve(*bank.tools, model={"prices": {"input": 1, "output": 2}})
    engine.serve(name="free")
    engine.serve(name="theirs", team="hr")
    first = engine.run(propose(order_call())).created_at.date().isoformat()
    catch_up()
    engine.pass_time(86400)
    waiting = engine.run(propose(refund_call()))
    unpriced = engine.run(agent="free")
    engine.run(agent="theirs", by=engine.actor("hanna", "operator", teams=["hr"]))
    next_day = timezone.now()
    Task.objects.filter(pk__in=[waiting.pk, unpriced.pk]).update(created_at=next_day)
    second = next_day.date().isoformat()
    wanted = [[first, "shop", 1, 200, "0.00022"], [second, "free", 1, 100, None], [second, "shop", 1, 100, "0.00011"]]
    api = engine.api("developer")
    assert [list(item.values()) for item in api.get("/api/v1/usage").json()["items"]] == wanted
    assert len(api.get("/api/v1/usage", {"since": second, "agent": "shop"}).json()["items"]) == 1
    assert api.get("/api/v1/usage", {"since": second, "until": first}).status_code == 422
    text = engine.client("developer").get("/overview/usage.csv").getvalue().decode("utf-8-sig")
    assert list(csv.reader(text.splitlines()))[1:] == [[str(cell or "") for cell in row] for row in wanted]


def test_a_list_too_long_to_count_says_that_it_holds_only_the_newest(engine, bank, monkeypatch):
    for prompt in ("Oldest.", "Middle.", "Latest."):
        engine.run(prompt=prompt)
    client, address = engine.client("developer"), f"{reverse('overview_tasks')}?since=2020-01-01"
    monkeypatch.setattr(overview_lists, "MOST_LISTED", 3)
    assert re.search("Overview 3 tasks .* They used 300 tokens", words(client.get(address)))
    monkeypatch.setattr(overview_lists, "MOST_LISTED", 2)
    said = words(client.get(address))
    assert "The newest 2 tasks" in said and "Middle." in said
    assert "Oldest." not in said and "They used" not in said
