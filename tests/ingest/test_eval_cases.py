"""A conversation that was both gated and recorded gives one case for each turn, which expects what people decided."""

import pytest

from loops import read_tool, write_tool
from loops.actions import evals, forks, suites
from loops.evals.cases import cases_of, expected
from loops.models import Task
from tests.evals.lab import Lab, refund
from tests.gate.support import Desk, Shop
from tests.ingest.support import result, said, user
from tests.support.provider import answer, call, propose

ASKED = {"order_id": "A1", "amount": 60}


@pytest.fixture
def desk(engine, upstream, dana):
    upstream.serve(tools=Shop().tools)
    return Desk(engine, account="dana")


@pytest.fixture
def lab(engine):
    return Lab(engine)


@pytest.fixture
def turn(dana, desk):
    """Records one more turn of a ticket. Its refund goes to the gate if there is a `decide`. Returns the recording."""
    history = []

    def turn(decide, tool="refund", answered=True):
        call_id = f"w{len(history)}"
        proposal = propose(call(tool, ASKED, call_id=call_id))
        history.append(user(f"Refund me, {call_id}."))
        recording = dana.chat(history, proposal, "ticket-7")
        if decide:
            decide(desk.ask(call_id, tool, ASKED))
        if answered:
            history.extend([said(proposal), result(call_id, "{}")])
            dana.chat(history, answer("Settled."), "ticket-7")
            history.append(said(answer("Settled.")))
        return Task.objects.get(pk=recording.pk)

    return turn


def test_each_turn_expects_what_was_decided_in_it_by_either_id(lab, desk, turn):
    turn(desk.reject)
    recording, session = turn(desk.approve), Task.objects.get(origin="gate")
    assert session.is_under_way
    for ids in ([session.pk], [recording.pk], [session.pk, recording.pk]):
        cases = evals.cases_in(lab.developer, ids)
        assert [(c.task, c.turn, c.unreviewed) for c in cases] == [(recording, 1, False), (recording, 2, False)]
    assert len(evals.latest_cases(lab.developer, "desk", 5)) == lab.suite(session, recording).cases.count() == 2
    first, second = evals.cases_in(lab.developer, [session.pk])
    assert lab.outcome([first], refund(60)) == ("failed", ["rejected_before"])
    assert lab.outcome([second], refund(60)) == ("passed", [])


def test_a_turn_is_no_case_while_its_write_waits_or_the_agent_has_not_answered(desk, turn):
    assert cases_of(turn(lambda made: None)) == []
    desk.reject(Task.objects.get(origin="gate").proposals.get().gate.pk)
    assert [each.number for each in cases_of(turn(desk.approve, answered=False))] == [1]


def test_a_write_that_only_the_gate_saw_is_expected_of_the_turn_that_it_came_in(dana, desk):
    history = [user("Hello."), said(answer("Yes?")), user("Refund me.")]
    dana.chat(history[:1], answer("Yes?"), "ticket-7")
    recording = dana.chat(history, answer("I will."), "ticket-7")
    desk.approve(desk.refund("w"))
    assert [len(expected(each, None, {}).writes) for each in cases_of(recording)] == [0, 1]


@pytest.mark.parametrize("declare, outcome", [(write_tool, ("failed", ["missing"])), (read_tool, ("passed", []))])
def test_a_call_that_went_round_the_gate_is_expected_if_it_is_a_write(lab, engine, desk, turn, declare, outcome):
    @declare
    def credit(order_id: str, amount: int) -> dict:
        """Give store credit."""

    turn(desk.reject)
    suite = lab.suite(turn(None, "credit"))
    suites.remove(lab.developer, suite.cases.get(turn=1).pk)
    engine.serve(*lab.bank.tools, credit, name="candidate")
    exported = "".join(suites.export(lab.developer, suite.pk)).encode()
    assert lab.outcome(suite) == lab.outcome(suites.import_cases(exported)) == outcome


def test_a_session_alone_is_a_case_once_its_caller_reports_the_answer(desk):
    asked = [user("Refund me."), {"role": "assistant", "content": "One moment."}]
    desk.approve(made := desk.refund("w", messages=asked))
    assert cases_of(desk.session(made)) == []
    session = desk.session(made)
    session.messages.create(role="assistant", text="Paid.", after_round=session.requests)
    assert len(cases_of(session)) == 1


def test_forks_and_evals_of_a_session_are_told_what_its_agent_said(lab, engine, desk):
    history = [user("Hello."), said(answer("Shall I refund 60?")), user("Yes."), said(answer("One moment."))]
    desk.approve(made := desk.refund("w", messages=history))
    session = desk.session(made)
    for role, text in [("assistant", "Paid."), ("user", "Once more.")]:
        session.messages.create(role=role, text=text, after_round=1)
    desk.approve(desk.ask("again", "refund", {"order_id": "A1", "amount": 5}))
    session.messages.create(role="assistant", text="Paid again.", after_round=2)

    def sent():
        messages = lab.provider.requests[-1]["messages"]
        return [each["content"] for each in messages if each["role"] in ("user", "assistant")]

    before = ["Hello.", "Shall I refund 60?", "Yes.", "One moment.", "Paid.", "Once more."]
    suite = lab.suite(session)
    suites.remove(lab.developer, suite.cases.get(turn=2).pk)
    exported = "".join(suites.export(lab.developer, suite.pk)).encode()
    for source in (suite, suites.import_cases(exported)):
        lab.run(source, answer("No."))
        assert sent() == before
    for round_number, new_message, wanted in [
        (1, "", before[:3]),
        (3, "", [*before, ""]),
        (3, "Thanks.", [*before, "", "Paid again.", "Thanks."]),
    ]:
        lab.provider.script[:] = [answer("Fine.")]
        forks.fork(lab.developer, session.pk, round_number, "candidate", forks.Changes(new_message=new_message))
        engine.work()
        assert sent() == wanted
