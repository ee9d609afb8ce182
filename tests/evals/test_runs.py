import sys
from decimal import Decimal

import pytest
from django.core.management import call_command
from django.test import Client

from console.management import base
from loops import ToolError
from loops.actions import accounts, evals, forks, privacy, suites, tasks, trials
from loops.actions.errors import Conflict, Forbidden, Invalid, NotFound
from loops.audit import verify
from loops.evals import spending
from loops.evals.models import CAP_REACHED, Case, Trial
from loops.evals.results import results_of
from loops.insight import indexer
from loops.insight.models import Document, Tally
from loops.models import SYSTEM, Task
from loops.runner import agent_registry, worker
from tests.evals.lab import look, refund
from tests.support.bank import raises
from tests.support.provider import answer


def verdicts(run):
    return [result.verdict for result in results_of(run)]


@pytest.fixture
def chats(lab):
    """Five cases that each expect no write."""
    return lab.suite(*(lab.judged("", answer("Hello.")) for _ in range(5)))


def test_a_run_stops_asking_at_its_cost_cap(lab, chats):
    run = lab.run(chats, max_cost=Decimal("0.25"))
    assert verdicts(run) == ["passed"] * 3 + ["inconclusive"] * 2
    assert (run.cost, run.tokens, run.stopped_because) == (Decimal("0.3"), 300, CAP_REACHED)
    assert lab.run(chats, max_cost=Decimal("0.5")).stopped_because == ""


def test_the_cap_holds_inside_one_case(lab):
    task, asked = lab.judged(), len(lab.provider.requests)
    assert lab.outcome(task, look(), refund(60), max_cost=Decimal("0.01")) == ("inconclusive", ["stopped"])
    assert len(lab.provider.requests) == asked + 1


def test_the_estimate_is_near_what_is_sent(lab):
    suite = lab.suite(lab.judged(prompt="Please help. " * 400))
    guess = spending.estimate(suite.cases.all(), agent_registry.agents()["candidate"], 2)
    sent = sum(len(str(request)) for request in lab.provider.requests) * 2 / 4
    assert (guess.requests, guess.cost) == (6, Decimal(guess.tokens) / 1000)
    assert guess.tokens == pytest.approx(sent, rel=0.15)


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"repeat": 0}, "from 1 to"),
        ({"repeat": 21}, "from 1 to"),
        ({"max_cost": Decimal("NaN")}, "above 0"),
        ({"max_cost": Decimal(0)}, "above 0"),
        ({"max_cost": Decimal(1), "agent": "shop"}, "needs prices"),
    ],
)
def test_what_makes_no_sense_is_refused(lab, options, words):
    with pytest.raises(Invalid, match=words):
        lab.start(lab.judged(), **options)


def test_a_cancel_keeps_the_verdicts_that_are_in_and_asks_no_more(lab, chats, settings, engine):
    settings.EVAL_CASES_AT_ONCE = 2
    run = lab.start(chats)
    with pytest.raises(Conflict, match="already"):
        lab.start(chats)
    trials.tend_all()
    assert Task.objects.filter(origin="eval").count() == 2
    worker.work(Task.objects.filter(origin="eval").earliest("pk").pk)
    asked = len(lab.provider.requests)
    assert evals.cancel(lab.developer, run.pk).ended_at
    engine.work()
    assert (verdicts(run), len(lab.provider.requests)) == (["passed", *["inconclusive"] * 4], asked)


def test_a_run_does_not_mix_two_versions_of_its_agent(lab, chats, settings, engine):
    settings.EVAL_CASES_AT_ONCE = 1
    run = lab.start(chats)
    for _ in range(2):
        engine.work()
        trials.tend_all()
    lab.candidate("Deployed meanwhile.")
    engine.work()
    assert verdicts(lab.finish(run)) == ["passed", *["inconclusive"] * 4]
    assert "agent changed" in run.stopped_because


def test_the_run_of_a_command_that_died_is_left_to_nobody_and_then_ended(lab, chats, engine):
    run = lab.start(chats, runs_on="another-process")
    trials.tend(run, agent_registry.agents()["candidate"])
    asked = len(lab.provider.requests)
    trials.tend_all()
    for fork in Task.objects.filter(origin="eval"):
        worker.work(fork.pk)
    assert (verdicts(run), len(lab.provider.requests)) == ([""] * 5, asked)
    engine.pass_time(31)
    trials.tend_all()
    assert verdicts(run) == ["inconclusive"] * 5
    assert not Task.objects.filter(status="queued").exists()


def test_a_run_is_not_counted_indexed_or_held_against_the_rate_of_new_tasks(lab, chats, settings):
    settings.TEAM_TASKS_PER_MINUTE = 6
    assert verdicts(lab.run(chats)) == ["passed"] * 5
    lab.engine.run()
    indexer.catch_up()
    assert Tally.objects.count() == Document.objects.count() == 6


def test_only_a_run_whose_reads_are_live_asks_the_context_hook(lab):
    task = lab.judged(context={"customer": 7})
    lab.candidate(context=raises(ToolError("NO", "Not yours.")))
    assert lab.outcome(task, refund(60)) == ("passed", [])
    with pytest.raises(Forbidden):
        forks.fork(lab.developer, lab.result.telling_fork, 1, "candidate", forks.Changes(live_reads=True))
    assert (lab.outcome(task, live_reads=True), lab.said) == (("inconclusive", ["stopped"]), "Not yours.")


def test_erasure_takes_a_tasks_cases_and_the_suite_counts_them(lab, engine):
    gone, kept = lab.judged(), lab.judged("", answer("Hello."))
    tasks.follow_up(engine.actor("operator"), gone.pk, "More.")
    engine.work()
    suite = lab.suite(gone, kept)
    suites.correct(lab.developer, suite.cases.earliest("pk").pk, {"must_say": ["a private remark"]})
    run = lab.run(suite)
    [document] = privacy.export(engine.actor("admin"), [gone])
    assert "a private remark" in str(document["cases"])
    privacy.erase(engine.actor("admin"), [gone.pk])
    suite.refresh_from_db()
    assert (suite.erased_cases, Case.objects.get().task, Trial.objects.get().run) == (2, kept, run)
    assert "2 more went" in engine.client("developer").get(f"/evals/suites/{suite.pk}/").text
    assert suites.add(lab.developer, suite.pk, [gone.pk]).tasks_without_a_case == [gone.pk]
    assert not verify.verify().problems


def test_retention_takes_cases_too(lab, chats, engine, settings):
    settings.RETENTION_DAYS = 1
    engine.pass_time(3 * 86400)
    privacy.erase_old()
    chats.refresh_from_db()
    assert (chats.erased_cases, chats.cases.count()) == (5, 0)


def test_teams_hold(lab, engine):
    open_task = lab.judged()
    lab.serve(team="billing")
    insider = engine.actor("bo", "developer", teams=["billing", "hr"])
    theirs = lab.judged(by=insider)
    shared = lab.suite(open_task, theirs, by=insider)
    assert [case.task for case in shared.cases.all()] == [open_task]
    own = lab.suite(open_task, theirs, by=insider, team="billing")
    run = lab.run(shared, by=insider)
    assert (own.cases.count(), run.team, suites.named(insider, "billing/refunds")) == (2, "billing", own)
    for refused in (
        lambda: suites.find(lab.developer, own.pk),
        lambda: suites.find_case(lab.developer, own.cases.first().pk),
        lambda: evals.find(lab.developer, run.pk),
        lambda: evals.cases_in(lab.developer, [theirs.pk]),
        lambda: lab.start(shared),
    ):
        with pytest.raises(NotFound):
            refused()
    assert f"Run {run.pk}" not in engine.client("developer").get(f"/evals/suites/{shared.pk}/").text
    with pytest.raises(Forbidden):
        suites.delete(engine.actor("ada", "developer", "auditor"), own.pk)
    lab.candidate(team="hr")
    with pytest.raises(Invalid, match="may not see"):
        lab.start(own, by=insider)


def test_the_api_does_not_list_a_runs_forks_and_gives_each_by_its_id(lab, engine):
    task = lab.judged()
    lab.outcome(task)
    secret = accounts.issue_token(SYSTEM, lab.developer.account, may_decide=False)
    api = Client(headers={"Authorization": f"Bearer {secret}"})
    assert [each["id"] for each in api.get("/api/v1/tasks").json()["items"]] == [task.pk]
    assert api.get(f"/api/v1/tasks/{lab.result.telling_fork}").status_code == 200


def test_a_command_that_crashes_does_not_exit_as_if_a_case_had_failed(lab, monkeypatch, capsys):
    monkeypatch.setattr(base, "named_agent", raises(OSError("No space left on device")))
    monkeypatch.setattr(sys, "stdout", sys.stdout)  # The command redirects it.
    with pytest.raises(SystemExit, match="2"):
        call_command("eval", "candidate", "--last", "1")
    assert "No space left" in capsys.readouterr().err
