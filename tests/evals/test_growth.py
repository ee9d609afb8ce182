"""An eval stores each turn once, and its forks are still sent, and still show, their whole history."""

import io
import json

import pytest

from loops import read_tool
from loops.actions import forks, imports, privacy
from loops.audit.verify import verify
from loops.models import SYSTEM, Message, Round, Task
from tests.evals.lab import Lab
from tests.support.pages import words
from tests.support.provider import answer

TURNS = 8


@pytest.fixture
def lab(engine):
    return Lab(engine)


@pytest.fixture
def last_fork(lab):
    """Of a run on an imported chat. The first turn has a call with no id, which must be sent under an alias."""
    used = {"type": "function", "function": {"name": "get_order", "arguments": '{"order_id": "A1"}'}}
    messages = []
    for number in range(1, TURNS + 1):
        messages.append({"role": "user", "content": f"Question {number}?"})
        if number == 1:
            messages.append({"role": "assistant", "tool_calls": [used]})
            messages.append({"role": "tool", "content": '{"holder": "Zofia Quill", "total": 731.25}'})
        messages.append({"role": "assistant", "content": f"Reply {number}."})
    (stored,) = imports.import_file(SYSTEM, io.BytesIO(json.dumps(messages).encode()), "chat.json")
    replies = [answer("Zofia Quill paid 731.25.")] * TURNS
    run = lab.finish(lab.start(Task.objects.get(pk=stored.task_id), *replies))
    assert list(run.trials.values_list("verdict", flat=True)) == ["passed"] * TURNS
    return Task.objects.filter(origin="eval").latest("forked_after")


def test_each_turn_is_stored_once_and_the_model_is_sent_all_before_it(engine, provider, last_fork):
    stored = [model.objects.filter(task__origin="eval").count() for model in (Message, Round)]
    sent = max(provider.requests, key=lambda request: len(request["messages"]))
    assert (stored, len(sent["messages"]), verify().problems) == ([TURNS, TURNS], 2 * TURNS + 2, [])
    shown = engine.api("developer").get(f"/api/v1/tasks/{last_fork.pk}/rounds/{last_fork.requests}").json()
    assert json.loads(shown["request"]) == sent


def test_the_api_gives_the_whole_history_and_the_page_points_to_the_parent(engine, last_fork):
    api, client = engine.api("developer"), engine.client("developer")
    document = api.get(f"/api/v1/tasks/{last_fork.pk}").json()
    assert (len(document["messages"]), len(document["rounds"])) == (TURNS, TURNS + 1)
    page = client.get(f"/tasks/{last_fork.pk}/")
    assert ("Question 8?" in words(page), "they are shown there" in words(page)) == (True, True)
    assert "round-pager" not in page.text
    compared = words(client.get(f"/tasks/{last_fork.pk}/compare/", {"with": last_fork.parent_id}))
    assert "Zofia Quill paid" in compared
    assert "Question 2?" in client.get(f"/tasks/{last_fork.pk}/export/request/").text


def test_a_fork_of_it_has_a_copy_of_its_own(engine, lab, last_fork):
    fork = forks.fork(lab.developer, last_fork.pk, last_fork.requests, "candidate", forks.Changes())
    assert (fork.messages.count(), fork.rounds.count()) == (TURNS, TURNS)


def test_a_name_that_is_declared_later_masks_what_it_learnt_from_its_parent(engine, last_fork):
    @read_tool(sensitive=["holder"])
    def get_order(order_id: str) -> dict:
        """Find an order."""
        raise AssertionError("Nothing runs.")

    engine.serve(get_order, name="candidate")
    assert "Zofia" not in engine.api("developer").get(f"/api/v1/tasks/{last_fork.pk}").text


def test_once_it_is_erased_it_shows_nothing_of_its_parent(engine, last_fork):
    privacy.erase(SYSTEM, [last_fork.pk])
    assert "Question" not in engine.api("developer").get(f"/api/v1/tasks/{last_fork.pk}").text
