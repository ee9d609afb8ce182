"""Who may add to a task, and that a message which is sent again counts once."""

import pytest

from loops import ToolError
from loops.actions import tasks
from loops.actions.errors import Conflict, Forbidden
from loops.models import Task
from tests.support.provider import answer


def from_ticket(user, given):
    if user == "stranger":
        raise ToolError("NOT_YOURS", "That is not your ticket.")
    return {"customer": given["ticket"].upper(), "desk": "night" if user == "owl" else "day"}


@pytest.fixture
def task(engine, provider):
    provider.fallback = lambda _: answer("Done.")
    engine.serve(context=from_ticket)
    return engine.run(context={"ticket": "t-1"})


def test_someone_else_must_get_the_same_context_from_the_hook(engine, task):
    for name, cause in [("stranger", "not your ticket"), ("owl", "another context")]:
        with pytest.raises(Forbidden, match=cause):
            tasks.follow_up(engine.actor(name, "operator"), task.pk, "Refund me.")
    assert tasks.follow_up(engine.actor("colleague", "operator"), task.pk, "Thanks.").status == "queued"


def test_where_what_was_given_was_not_stored_only_the_requester_may(engine, task):
    Task.objects.update(given_context="")
    with pytest.raises(Forbidden, match="Only operator"):
        tasks.follow_up(engine.actor("colleague", "operator"), task.pk, "Refund me.")
    assert tasks.follow_up(engine.actor("operator"), task.pk, "Thanks.").status == "queued"


def test_a_task_does_not_go_on_once_its_agent_has_changed_team(engine, task):
    engine.serve(context=from_ticket, team="billing")
    Task.objects.update(stop_reason="provider_auth")
    for go_on in (lambda *args: tasks.follow_up(*args, "More."), tasks.retry):
        with pytest.raises(Conflict, match="changed team"):
            go_on(engine.actor("operator"), task.pk)


def test_a_message_under_one_key_counts_once_whether_or_not_the_task_is_busy(engine, provider, task):
    api = engine.api("operator")

    def send(content):
        path, headers = f"/api/v1/tasks/{task.pk}/messages", {"Idempotency-Key": "k"}
        return api.post(path, {"content": content}, "application/json", headers=headers).status_code

    assert [send("Refund it."), send("Refund it."), engine.work(), send("Refund it."), engine.work()] == [
        200,
        200,
        None,
        200,
        None,
    ]
    assert (len(provider.requests), send("Something else.")) == (2, 409)
