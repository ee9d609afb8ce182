import io
import json

import pytest

from loops import Budget, ToolError, transcripts
from loops.actions import forks
from loops.actions.errors import Forbidden, Invalid, NotFound
from loops.actions.forks import Changes
from loops.core.masking import HIDDEN
from loops.models import Operation, Task
from tests.support.bank import Bank, order_call, raises, refund_call
from tests.support.pages import words
from tests.support.provider import answer, call, propose
from tests.support.transcripts import calls, imported, result, says, user


@pytest.fixture
def fork(engine, provider):
    def fork(parent, number, *replies, agent="shop", by=None, **changes):
        provider.script += replies
        return engine.work(forks.fork(by or engine.actor("developer"), parent.pk, number, agent, Changes(**changes)))

    return fork


@pytest.mark.parametrize("live_reads", [False, True])
def test_a_fork_never_enters_a_write_tool(engine, bank, fork, live_reads):
    parent = engine.run(propose(order_call()), propose(refund_call()))
    bank.approvals, bank.on_preview = lambda amount: 0, raises(AssertionError())
    for number in (1, 2, 3):
        task = fork(parent, number, propose(refund_call(), order_call()), live_reads=live_reads)
        *_, write, read = task.proposals.order_by("pk")
        assert (task.status, write.result.source) == ("completed", "simulated")
        assert read.result.source == ("" if live_reads else "recorded")
    assert (bank.ledger, len(bank.reads)) == ([], 4 if live_reads else 1)
    assert Operation.objects.get().state == "pending"


def test_the_model_is_sent_the_edits_and_the_parent_keeps_its_own(engine, bank, fork, provider):
    parent = engine.run(propose(order_call("A"), order_call("B")), answer("Both."), prompt="Look.")
    gone = '{"ok": false, "error": {"code": "GONE"}}'
    task = fork(parent, 2, message="Look again.", results={1: gone})
    assert provider.requests[-1]["messages"][1] == user("Look again.")
    assert [told["ok"] for told in provider.told()] == [True, False]
    assert [c["code"] for c in engine.calls(task) + engine.calls(parent)] == [None, "GONE", None, None]
    assert (task.requests, task.calls, task.forked_after, task.title) == (2, 2, 1, "Look again.")


def test_a_read_that_is_repeated_gets_the_edited_result(engine, bank, fork, provider):
    edited = '{"ok": true, "data": "lost in the post"}'
    fork(engine.run(propose(order_call())), 2, propose(order_call()), results={0: edited})
    assert [told["data"] for told in provider.told()] == ["lost in the post"] * 2


def test_the_copied_rounds_count_against_the_budget(engine, bank, fork):
    engine.serve(*bank.tools, budget=Budget(requests=3))
    parent = engine.run(propose(order_call()), propose(order_call()))
    assert fork(parent, 3, propose(order_call())).stop_reason == "request_budget"
    assert fork(parent, 3, propose(order_call()), new_message="Afresh.").stop_reason == "final_answer"


@pytest.mark.parametrize("profile", ["deepseek", "mistral"])
def test_a_broken_import_is_mended_until_it_can_be_sent(engine, bank, fork, provider, monkeypatch, profile):
    monkeypatch.setenv("MISTRAL_API_KEY", provider.KEY)
    engine.serve(*bank.tools, model={"profile": profile})
    first = calls(("a", "x.y", {}), ("a", "", {}), (None, "get_order", {}))
    parent = imported(user("Hi."), first, user("Hey."), result("a", "1"), result("z", "2"), says(None), user("So?"))
    assert fork(parent, 3).status == "completed"
    [sent] = transcripts.read(io.BytesIO(json.dumps({"messages": provider.requests[-1]["messages"]}).encode()))
    assert transcripts.lint(sent) == []
    assert [call.tool for call in sent.calls] == ["x_y", "nameless", "get_order"]


def test_a_fork_needs_something_to_reply_to(engine, bank, fork):
    parent = engine.run()
    for number, problem in [(0, "no such round"), (2, "nothing to reply to"), (3, "no such round")]:
        with pytest.raises(Invalid, match=problem):
            fork(parent, number)


def test_a_fork_is_seen_by_no_more_people_than_its_parent_and_its_agent(engine, bank, fork):
    engine.serve(name="hr-bot", team="hr")
    both = engine.actor("bo", "developer", teams=["hr", "billing"])
    parent = imported(user("Hi."), team="billing")
    assert fork(parent, 1, by=both).team == "billing"
    assert fork(imported(user("Hi.")), 1, agent="hr-bot", by=both).team == "hr"
    with pytest.raises(Invalid, match="may not see"):
        fork(parent, 1, agent="hr-bot", by=both)
    with pytest.raises(NotFound):
        fork(parent, 1)
    with pytest.raises(Forbidden):
        fork(parent, 1, by=engine.actor("olga", "operator", teams=["billing"]))


def test_another_agents_hook_judges_the_context(engine, bank, fork):
    engine.serve(*bank.tools, context=lambda name, given: {"for": name})
    engine.serve(name="other", context=lambda name, given: {"was": given})
    engine.serve(name="strict", context=raises(ToolError("NO", "Not yours.")))
    parent = engine.run(context={"ticket": 7})
    assert json.loads(fork(parent, 1).context) == {"for": "operator"}
    assert json.loads(fork(parent, 1, context={"for": "anyone"}).context) == {"for": "developer"}
    assert json.loads(fork(parent, 1, agent="other").context) == {"was": {"ticket": 7}}
    typed = {"agent": "strict", "reads": "recorded", "message": "What I typed."}
    page = engine.client("developer").post(f"/tasks/{parent.pk}/fork/?round=1", typed)
    assert (page.status_code, "Not yours." in page.text, "What I typed." in page.text) == (403, True, True)


def test_hidden_values_stay_hidden_and_reach_the_model_unless_edited(engine, provider):
    engine.serve(*Bank(sensitive=["note"]).tools)
    engine.serve(name="plain")
    parent = engine.run(propose(call("refund", {"note": "swordfish"})), prompt="Use\nswordfish.")
    client, address = engine.client("developer"), f"/tasks/{parent.pk}/fork/?round=1"
    typed = {"agent": "plain", "reads": "recorded", "message": f"Use\r\n{HIDDEN}."}
    assert client.post(address, typed | {"message": f"Try {HIDDEN}."}).status_code == 422
    made = client.post(address, typed)
    engine.work()
    assert provider.requests[-1]["messages"][1] == user("Use\nswordfish.")
    assert "swordfish" not in client.get(made.url).text
    assert Task.objects.count() == 2


def test_a_write_that_is_unknown_in_the_original_stays_unknown_in_a_fork_and_its_fork(engine, bank, fork, provider):
    bank.after_paying = raises(ConnectionError())
    task = engine.run(propose(refund_call(), refund_call(order_id="B")))
    engine.approve(task.operations.order_by("pk").first())
    for _ in range(2):
        task = fork(task, 2)
        assert [each["outcome"] for each in engine.calls(task)] == ["unknown", "refused"]
        assert provider.told()[0]["error"]["code"] == "OUTCOME_UNKNOWN"
        page = words(engine.client("developer").get(f"/tasks/{task.pk}/"))
        assert (page.count("Unknown in the original"), "Did not happen" in page) == (2, False)
        assert "No outcome in the original" in page


def test_a_fork_that_would_be_useless_is_warned_of_and_can_be_started_all_the_same(engine, bank):
    parent = engine.run(propose(order_call()), propose(order_call()))
    engine.serve(*bank.tools, budget=Budget(requests=2))
    client, url = engine.client("developer"), f"/tasks/{parent.pk}/fork/?round=3"
    form = {"agent": "shop", "reads": "recorded", "result_0": '{"ok": true,'}
    warned = client.post(url, form)
    assert "would stop at once: 2 requests" in words(warned)
    assert "The edited result of call 1 is not valid JSON" in words(warned)
    assert not parent.forks.exists()
    despite = warned.context["despite"]
    assert client.post(url, form | {"despite": despite, "new_message": "Afresh."}).status_code == 422
    assert client.post(url, form | {"despite": despite}).status_code == 302
