import json

import pytest

from loops.actions import privacy, suites, tasks
from loops.actions.errors import Invalid
from loops.audit.models import Entry
from loops.evals.results import as_json, results_of
from loops.models import Message
from tests.evals.lab import look, refund
from tests.support.provider import answer
from tests.support.transcripts import calls, imported, result, says, user

BY_HAND = {
    "messages": [user("Refund 5 € on A1.")],
    "expect": {"writes": [{"tool": "refund", "arguments": {"order_id": "A1", "amount": 5.10}}]},
}


def expecting(tool, **arguments):
    return BY_HAND | {"expect": {"writes": [{"tool": tool, "arguments": arguments}]}}


def exported(lab, suite):
    return "".join(suites.export(lab.developer, suite.pk))


def report(run):
    return [{**case, "forks": None} for case in as_json(results_of(run))["cases"]]


def test_a_file_gives_the_same_verdicts_as_its_suite(lab, engine, settings):
    settings.EVAL_CASES_AT_ONCE = 1
    edited, rejected = lab.judged("edit"), lab.judged("reject")
    tasks.follow_up(engine.actor("operator"), edited.pk, "Thanks.")
    engine.work()
    made = calls(("a", "refund", {"order_id": "A1", "amount": 5}))
    theirs = imported(says("Hello."), user("Hi."), user("Anyone?"), made, result("a", "Sent."), says("Done."))
    suite = lab.suite(edited, rejected, theirs)
    suites.correct(lab.developer, suite.cases.get(task=edited, turn=2).pk, {"must_say": ["welcome"]})
    replies = [look(), refund(40), *[answer("Done.")] * 2, refund(60), answer("Done."), refund(6), answer("Done.")]
    from_suite, told = report(lab.run(suite, *replies)), lab.provider.requests[-len(replies) :]
    assert [case["verdict"] for case in from_suite] == ["passed", "failed", "failed", "failed"]
    assert report(lab.run(suites.import_cases(exported(lab, suite).encode()), *replies)) == from_suite
    assert [each["messages"] for each in lab.provider.requests[-len(replies) :]] == [each["messages"] for each in told]
    assert Entry.objects.filter(kind="task.export").count() == 3


def test_a_sensitive_value_is_the_same_made_up_one_throughout_a_case(lab):
    lab.serve(sensitive=["order_id"])
    replies = look("QZ-48213907"), refund(60, "QZ-48213907"), answer("QZ-48213907 is refunded.")
    task = lab.judged("approve", *replies, prompt="Refund QZ-48213907.", context={"order_id": "other-secret"})
    text = exported(lab, lab.suite(task))
    assert ("48213907" in text, "other-secret" in text) == (False, False)
    made_up = json.loads(text)["messages"][0]["content"].removeprefix("Refund ").removesuffix(".")
    assert lab.outcome(suites.import_cases(text.encode()), look(made_up), refund(60, made_up)) == ("passed", [])
    assert lab.provider.told()[0]["data"] == {"order_id": made_up, "paid": 1000}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_a_case_written_by_hand_and_saved_on_windows(lab, encoding):
    data = f"\r\n{json.dumps(BY_HAND, ensure_ascii=False)}\r\n\r\n".encode(encoding)
    assert lab.outcome(suites.import_cases(data), refund(5)) == ("failed", ["different"])
    assert (str(lab.result.case), lab.said) == ("line 2 turn 1", "amount is 5; 5.1 is expected")


@pytest.mark.parametrize(
    ("line", "problem"),
    [
        (b"{", "line 2: not valid JSON"),
        (b"[]", "line 2: must be one JSON object"),
        (b"\xe9", "not UTF-8"),
        ({"messages": []}, "line 2: messages"),
        ({"messages": [says("Hello.")]}, "line 2: there is no turn 1"),
        ({"messages": [{"what": "ever"}]}, "line 2"),
        (BY_HAND | {"turn": 2}, "line 2: there is no turn 2"),
        (BY_HAND | {"expect": {"must_sya": ["x"]}}, "line 2: expect.must_sya"),
        ({"messages": [{"role": "usr", "content": "Hi."}]}, "line 2: messages: message 1 has the role 'usr'"),
        (expecting("refund", order="A1", amount=5), "line 2: expect.writes: Write 1: refund would refuse it: .*order"),
        (expecting("refund", order_id="A1", amount="5.5"), "line 2: expect.writes: .* amount: "),
        (expecting("get_order", order_id="A1"), "line 2: expect.writes: Write 1: get_order is a read"),
        ({"messages": [user("Hi."), says("Yes?"), user(" ")]}, "line 2: messages: message 3 .* no content"),
        (expecting("refnud"), "line 2: expect.writes: Write 1: No agent has a tool called 'refnud'"),
        (BY_HAND | {"expect": {"must_not_call": ["refnud"]}}, "line 2: expect.must_not_call: No agent has"),
    ],
)
def test_a_bad_line_is_named(lab, line, problem):
    with pytest.raises(Invalid, match=problem):
        suites.import_cases(b"\n".join(x if isinstance(x, bytes) else json.dumps(x).encode() for x in (BY_HAND, line)))


def test_a_case_ends_at_its_message_whatever_staff_or_a_notice_said_around_it(lab, engine):
    task, operator = lab.judged("", answer("Hello.")), engine.actor("operator")
    Message.objects.create(task=task, after_round=1, role="notice", text="A refund failed.")
    tasks.follow_up(operator, task.pk, "Is it done?")
    Message.objects.create(task=task, after_round=1, role="staff", author=operator.account, text="I will look.")
    engine.work()
    suite = lab.suite(task)
    suites.remove(lab.developer, suite.cases.get(turn=1).pk)
    for source in (suite, suites.import_cases(exported(lab, suite).encode())):
        assert lab.outcome(source) == ("passed", [])
        sent = "".join(message["content"] for message in lab.provider.requests[-1]["messages"])
        assert (lab.result.case.turn, "A refund failed." in sent, sent.endswith("Is it done?")) == (2, True, True)


def test_a_task_that_is_erased_during_the_download_is_left_out(lab, engine):
    kept, gone = lab.judged(), lab.judged("", answer("Hello."))
    lines = suites.export(lab.developer, lab.suite(kept, gone).pk)
    privacy.erase(engine.actor("admin"), [gone.pk])
    assert [json.loads(line)["task"] for line in lines] == [kept.pk]


def test_the_suite_says_how_many_cases_lose_a_picture_in_the_export(lab, engine):
    task = lab.judged("", answer("Hello."))
    tasks.follow_up(engine.actor("operator"), task.pk, "Look.")
    engine.work()
    client, address = engine.client("developer"), f"/evals/suites/{lab.suite(task).pk}/"
    assert "a picture" not in client.get(address).text
    task.messages.filter(text="Look.").update(attachments='[{"name": "dent.png"}]')
    assert "1 holds a picture" in client.get(address).text


@pytest.mark.parametrize(
    "text",
    [json.dumps([BY_HAND]), json.dumps([BY_HAND], indent=2), json.dumps(BY_HAND, indent=2), json.dumps(BY_HAND)],
    ids=["array", "indented array", "indented case", "line"],
)
def test_a_case_as_people_write_it(lab, text):
    cases = suites.import_cases(text.replace('"user"', '"USER"').encode())
    assert lab.outcome(cases, refund(5.1)) == ("passed", [])


@pytest.mark.parametrize(
    "text, problem",
    [
        ("[\n{},\n]", "line [23]: it starts as a JSON array"),
        ("[7]", "case 1: must be one"),
        ("[{}]", "case 1: messages"),
    ],
)
def test_a_bad_array_says_where(lab, text, problem):
    with pytest.raises(Invalid, match=problem):
        suites.import_cases(text.encode())


def test_free_text_may_be_left_out_of_an_expected_write(lab):
    lab.serve(free_text=["amount"])
    cases = suites.import_cases(json.dumps(expecting("refund", order_id="A1", note="")).encode())
    assert lab.outcome(cases, refund(7)) == ("passed", [])


def test_a_decision_that_the_changed_agent_cannot_meet_fails_and_says_why(lab, engine):
    suite = lab.suite(lab.judged())
    text = exported(lab, suite)
    for name in ("shop", "candidate"):
        engine.serve(lab.bank.tools[0], name=name)
    for source in (suite, suites.import_cases(text.encode())):
        assert (lab.outcome(source), "This agent has no such tool" in lab.said) == (("failed", ["missing"]), True)


@pytest.mark.parametrize("verb", ["reject", "edit"])
def test_a_corrected_case_tells_the_model_that_its_expected_write_happened(lab, verb):
    suite = lab.suite(lab.judged(verb))
    suites.correct(lab.developer, suite.cases.get().pk, expecting("refund", order_id="A1", amount=60)["expect"])
    for source in (suite, suites.import_cases(exported(lab, suite).encode())):
        assert lab.outcome(source, refund(60)) == ("passed", [])
        [told] = lab.provider.told()
        assert (told["ok"], "edited_arguments" in told) == (True, False)
