"""Each adapter, by the guide's own lines, in the real framework and against the installed program."""

import os
import re
from contextlib import ExitStack

import httpx
import psutil
import pytest

from tests.frameworks import crashes, shop
from tests.frameworks.shop import ADAPTERS, WAITING, decide, requests_of, task_of, tasks_of, told, wait_for
from tests.frameworks.stage import PYTHON, Stage
from tests.support.pages import words
from tests.support.product import eventually

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PYTHON.exists(), reason="run 'make frameworks' first")]
# How many approvals wait for each of the four agents. Even 50 is more than a framework's pool of threads would hold.
CROWD = int(os.environ.get("ADAPTERS_CROWD", 50))
PAID = {"ok": True, "data": {"paid": "19.99"}}
NOTHING = {"answer": None, "waiting": []}


@pytest.fixture(scope="module")
def stage(tmp_path_factory):
    with Stage(tmp_path_factory.mktemp("stage"), approves_everything=False) as stage:
        stage.provider.fallback = shop.model
        yield stage


@pytest.fixture(scope="module")
def agents(stage):
    with ExitStack() as stack:
        agents = {name: stack.enter_context(shop.hosted(stage, name)) for name in ADAPTERS}
        for agent in agents.values():
            agent.start()
        yield agents


@pytest.fixture(params=ADAPTERS)
def agent(request, agents):
    return agents[request.param]


@pytest.fixture(scope="module")
def console(stage):
    """The pages, as the approver gets them."""
    with httpx.Client(base_url=stage.product.url, trust_env=False, follow_redirects=True, timeout=60) as client:
        form = client.get("/tasks/")
        [token, *_] = re.findall(r'name="csrfmiddlewaretoken" value="(.*?)"', form.text)
        client.post(
            form.url, data={"username": "sam", "password": stage.product.PASSWORD, "csrfmiddlewaretoken": token}
        )
        yield client


def customers_words(stage, ticket):
    return [each["content"] for each in task_of(stage, ticket)["messages"] if each["role"] == "user"]


def test_a_decision_reaches_the_customer_once_through_a_kill_before_it_and_another_before_send(stage, agent, console):
    ticket = f"killed-{agent.name}"
    asked = f"get_order {ticket}, opening_hours now, refund {ticket}"
    assert agent.write(ticket, asked) == WAITING
    assert task_of(stage, ticket)["url"] == f"http://127.0.0.1/{ticket}"
    assert [each["answer"] for each in agent.do("resume_twice", ticket)] == [None, None]
    agent.kill()
    decide(stage, ticket)
    agent.start()
    agent.send("follow_and_die")
    eventually(agent.has_died)
    requests = len(stage.provider.requests)
    agent.start()

    answered, said = agent.do("follow")
    order = {"ok": True, "data": {"order_id": ticket, "paid": 49}}
    assert (answered, sorted(told(said), key=str)) == (ticket, ["From nine to five.", order, PAID])
    assert agent.do("resume_twice", ticket) == [NOTHING, NOTHING]
    assert agent.do("deliver", ticket, None, None) == []
    assert (len(stage.provider.requests), stage.paid(ticket), customers_words(stage, ticket)) == (requests, 1, [asked])
    address = f"/tasks/{task_of(stage, ticket)['id']}/"
    eventually(lambda: "Answered" in words(console.get(address)))
    assert "Awaiting caller" not in words(console.get(address))


def test_an_answer_that_could_not_be_sent_is_kept_and_holds_up_no_other(agent):
    ticket = f"unsent-{agent.name}"
    assert agent.do("deliver", ticket, "get_order first", "first") == ["failed"]
    assert told(agent.do("answer", ticket, "opening_hours now")) == ["From nine to five."]
    second, failure = agent.do("deliver", ticket, "get_order second", "first")
    [first] = agent.do("deliver", ticket, None, None)
    assert ([told(each)[0]["data"]["order_id"] for each in (first, second)], failure) == (["first", "second"], "failed")
    assert agent.do("deliver", ticket, None, None) == []


def test_a_ticket_goes_on_after_its_paused_call_was_erased(stage, agents):
    stage.product.add_user("root", "admin", "operator")
    with stage.product.api("root") as admin:
        for name, agent in agents.items():
            ticket = f"erased-{name}"
            assert agent.write(ticket, f"refund {ticket}") == WAITING
            task = f"/tasks/{task_of(stage, ticket)['id']}"
            admin.post(f"{task}/cancel").raise_for_status()
            eventually(lambda task=task: admin.post(f"{task}/erase").is_success)
            result, heard = told(agent.write(ticket, "Any news?"))
            assert (result["status"], "ok" in result, heard) == ("unknown", False, "Any news?")
            assert (tasks_of(stage, ticket), stage.paid(ticket)) == ([], 0)


def test_a_send_back_reaches_the_model_and_the_same_words_then_make_a_new_call(stage, agent):
    ticket = f"sent-back-{agent.name}"
    assert agent.write(ticket, f"ship {ticket}") == WAITING
    decide(stage, ticket, "send-back", message="Which address?")
    first, second = agent.do("resume_twice", ticket)
    [result] = told(first["answer"])
    assert (result["ok"], second) == (False, NOTHING)
    assert "Which address?" in result["error"]["message"]

    assert agent.write(ticket, f"ship {ticket}") == WAITING
    assert stage.paid(ticket) == 0
    decide(stage, ticket)
    assert told(agent.do("follow")[1]) == [{"ok": True, "data": {"paid": 1}}]
    assert stage.paid(ticket) == 1


def test_a_customer_who_writes_meanwhile_stops_an_approved_write_and_is_heard(stage, agent):
    ticket = f"chatty-{agent.name}"
    assert agent.write(ticket, f"ship {ticket}", "m1") == WAITING
    assert agent.do("resume_twice", ticket) == [{"answer": None, "waiting": ["ship"]}] * 2
    wait_for(stage, decide(stage, ticket), "approved")
    agent.do("fail_once")
    assert "raised" in agent.write(ticket, "Wait!", "m2")
    assert agent.write(ticket, "Do not ship it.", "m3") == WAITING
    assert agent.write(ticket, "Wait!", "m2") == WAITING  # The helpdesk delivers it again.
    written = [f"ship {ticket}", "Wait!", "Do not ship it."]
    assert (customers_words(stage, ticket), stage.paid(ticket)) == (written, 0)

    decide(stage, ticket, "reject", reason="The customer has changed their mind.")
    result, *heard = told(agent.do("follow")[1])
    assert (result["error"]["code"], heard) == ("REJECTED", written[1:])
    assert told(agent.write(ticket, f"get_order {ticket}"))[0]["ok"]
    assert (customers_words(stage, ticket), stage.paid(ticket)) == ([*written, f"get_order {ticket}"], 0)


def test_a_ticket_that_is_recorded_as_the_guide_says_is_one_conversation(stage, agent, request):
    ticket = f"recorded-{agent.name}"
    agent.start(recorded=True)
    request.addfinalizer(agent.start)
    assert agent.write(ticket, f"refund {ticket}") == WAITING
    decide(stage, ticket)
    assert told(agent.do("follow")[1]) == [PAID]
    eventually(lambda: len(tasks_of(stage, ticket)) == 2)
    assert len({task["conversation"] for task in tasks_of(stage, ticket)}) == 1
    assert customers_words(stage, ticket) == [f"refund {ticket}"]


def test_a_blocking_graph_pauses_and_resumes_by_next_input(stage, agents):
    graph, ticket = agents["langgraph"], "by-hand"
    [call] = graph.do("drive_by_hand", ticket, f"refund {ticket}, opening_hours now")["countersign"]
    assert graph.do("drive_by_hand", ticket, "Thank you.")["countersign"] == [call]
    wait_for(stage, decide(stage, ticket), "succeeded")
    assert told(graph.do("drive_by_hand", ticket, None)) == [PAID, "From nine to five.", "Thank you."]


def test_a_crash_in_a_tool_of_the_agents_own_pays_once(stage, agents):
    assert crashes.adapters_payments(stage, list(agents.values()), "ship") == [1] * len(agents)


def test_a_crash_of_both_pays_once_and_an_agent_starts_while_countersign_is_down(stage, agents):
    for name, agent in agents.items():
        assert agent.write(f"outage-{name}", f"ship outage-{name}") == WAITING

    def while_down():
        for name, agent in agents.items():
            agent.start(patience=0.3)
            assert told(agent.write(f"hours-{name}", "opening_hours now")) == ["From nine to five."]
            assert agent.write(f"hours-{name}", f"ship hours-{name}") == "I cannot do that now."
            assert agent.do("resume_twice", f"outage-{name}") == {"raised": "Unavailable"}
            assert agent.write(f"outage-{name}", "Are you there?") == {"raised": "Unavailable"}

    assert crashes.adapters_payments(stage, list(agents.values()), "refund", while_down) == [1] * len(agents)
    for name, agent in agents.items():  # What the customer wrote in the outage was kept, and the approver now sees it.
        ticket = f"outage-{name}"
        assert agent.do("resume_twice", ticket)[0] == {"answer": None, "waiting": ["ship"]}
        assert (customers_words(stage, ticket), stage.paid(ticket)) == ([f"ship {ticket}", "Are you there?"], 0)


def test_200_waiting_approvals_hold_no_thread_and_hold_up_no_look_up(stage, agents):
    for name, agent in agents.items():
        threads = psutil.Process(agent.pid).num_threads()
        assert agent.do("crowd", [f"crowd-{name}-{number}" for number in range(CROWD)]) == CROWD
        assert psutil.Process(agent.pid).num_threads() - threads <= 32  # That is the most that asyncio's pool keeps.
    for name, agent in agents.items():
        assert told(agent.write(f"quick-{name}", "get_order A1"))[0]["data"]["paid"] == 49
        assert [len(requests_of(stage, f"crowd-{name}-{number}")) for number in (0, CROWD - 1)] == [1, 1]
