from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.db import connection

from loops.actions import limits, tasks
from loops.actions.errors import TooLarge, TooMany
from loops.models import Task, TeamUsage
from loops.runner import tasks as runner
from tests.support.provider import answer


def post(client, prompt="Hello", agent="shop", **headers):
    return client.post("/api/v1/tasks", {"agent": agent, "prompt": prompt}, "application/json", headers=headers)


def at_once(function, arguments):
    def alone(argument):
        try:
            return function(argument)
        except TooMany:
            return None
        finally:
            connection.close()

    with ThreadPoolExecutor(8) as threads:
        return list(filter(None, threads.map(alone, arguments)))


def test_an_account_past_its_rate_is_told_when_to_come_back(engine, settings):
    settings.ACCOUNT_TASKS_PER_MINUTE = 2
    engine.serve()
    api = engine.api("operator")
    first = post(api, **{"Idempotency-Key": "1"})
    engine.pass_time(40)
    assert post(api).status_code == 201
    refused = post(api)
    assert refused.status_code == 429
    assert "account operator is 2 new tasks a minute" in refused.json()["detail"]
    assert post(api, **{"Idempotency-Key": "1"}).json()["id"] == first.json()["id"]
    assert post(engine.api("developer")).status_code == 201
    assert 0 < int(refused["Retry-After"]) <= 20
    engine.pass_time(int(refused["Retry-After"]))
    assert post(api).status_code == 201


def test_a_teams_rate_holds_for_racing_accounts_and_spares_other_teams(engine, settings):
    settings.TEAM_TASKS_PER_MINUTE = 5
    engine.serve(team="billing"), engine.serve(name="other")
    actors = [engine.actor(f"operator{number}", "operator", teams=["billing"]) for number in range(4)]
    engine.start(by=actors[0])
    assert len(at_once(lambda actor: tasks.start(actor, "shop", "Hello"), actors * 4)) == 4
    assert engine.start(agent="other", by=actors[0])


def test_a_full_team_can_store_no_more_until_content_goes(engine, settings):
    settings.TEAM_STORED_BYTES = 5000
    engine.serve(), engine.serve(name="other", team="billing")
    api = engine.api("operator", teams=["billing"])
    assert post(api, "é" * 2501).status_code == 413
    assert not Task.objects.exists()
    task = engine.run(answer("x" * 3000))
    limits.measure_storage()
    assert 6000 < TeamUsage.objects.get(team="").stored_bytes < 6500  # The text, and the whole reply.
    assert "limit of 5,000 stored bytes" in post(api).json()["detail"]
    with pytest.raises(TooLarge):
        tasks.follow_up(engine.actor("operator"), task.pk, "More.")
    assert post(api, agent="other").status_code == 201

    task.rounds.update(text="", message="")
    limits.measure_storage()
    assert post(api).status_code == 413
    engine.pass_time(limits.MEASURE_EVERY.total_seconds())
    limits.measure_storage()
    assert post(api).status_code == 201


def test_racing_workers_run_no_more_of_an_agents_tasks_than_allowed(engine, settings):
    settings.AGENT_RUNNING_TASKS = 3
    engine.serve(), engine.serve(name="other")
    waiting = [engine.start() for _ in range(12)]
    assert len(at_once(lambda task: runner.take_lease(task.pk, task.pk, ["shop"]), waiting)) == 3
    assert runner.take_lease(engine.start(agent="other").pk, "worker", ["other"])
    engine.pass_time(settings.LEASE_SECONDS + 1)
    assert {engine.work(task).status for task in waiting} == {"completed"}


def test_a_large_request_is_refused_except_by_the_import_routes(engine, settings):
    settings.REQUEST_BYTES = 1000
    engine.serve()
    refused = post(engine.api("developer"), "x" * 1000)
    assert (refused.status_code, "the limit is 1,000" in refused.json()["detail"]) == (413, True)
    browser = engine.client("developer")
    assert browser.post("/login/", {"file": SimpleUploadedFile("a", b"x" * 1000)}).status_code == 413
    transcript = [{"role": "user", "content": "x" * 1000}]
    assert engine.api("developer").post("/api/v1/imports", transcript, "application/json").status_code == 200
    assert browser.post("/import/", {"file": SimpleUploadedFile("a", b"x" * 1000)}).status_code != 413
