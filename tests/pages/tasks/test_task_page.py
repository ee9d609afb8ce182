import html
import io
import json
import re
from datetime import timedelta

import pytest
from django.db import connection
from django.test.utils import CaptureQueriesContext
from django.utils import timezone

from console.pages.tasks import answers, window
from console.pages.tasks.stop_reasons import EXPLANATIONS
from console.pages.tasks.timeline import timeline
from loops import Budget
from loops.actions import imports, tasks
from loops.core.vocabulary import StopReason
from loops.models import SYSTEM, Attempt, Message, Task
from tests.support.bank import order_call, raises, refund_call
from tests.support.pages import words
from tests.support.provider import answer, call, completion, http_error, propose


def long_task(engine, bank, rounds):
    engine.serve(*bank.tools, budget=Budget(requests=200, calls=200))
    return engine.run(*(propose(order_call(f"A{n}")) for n in range(rounds - 1)), answer("Done."))


def rounds_on(response):
    return [int(number) for number in re.findall(r'id="round-(\d+)"', response.text)]


def test_each_call_has_a_row_that_names_its_rule_and_field(engine, bank, open_task):
    calls = order_call(call_id="c1"), call("get_ordr", {}), call("get_order", {"order_id": 7}), refund_call(5000)
    task = engine.run(propose(*calls), propose(order_call(call_id="c1")), answer("Done."))
    rows = [" ".join(re.sub("<[^>]*>", " ", row).split()) for row in open_task(task).text.split('<div id="call-')[1:]]
    expected = [
        ("c1", "Valid · read", "Succeeded", "paid 1000"),
        ("get_ordr", "Unknown tool", "Did not run UNKNOWN_TOOL"),
        ("Invalid arguments order_id: ", "Did not run INVALID_ARGUMENTS"),
        ("Refused by the tool’s check Only 1000 is left.", "Did not run TOO_MUCH"),
        ("Seen before", "Replayed", "Nothing ran."),
    ]
    assert [[part for part in parts if part not in row] for parts, row in zip(expected, rows, strict=True)] == [[]] * 5


def test_a_task_with_no_write_speaks_of_rounds_and_of_no_request(engine, bank, open_task):
    page = words(open_task(engine.run(propose(order_call()), http_error(402, "No credit."))))
    assert "Rounds 1 of 12 Calls 1 of 32" in page
    assert re.findall(".{0,40}(?<!model )request(?! id).{0,20}", page, re.IGNORECASE) == []


def test_every_stop_reason_is_explained_with_something_to_try():
    assert set(EXPLANATIONS) == set(StopReason)
    assert [reason for reason, said in EXPLANATIONS.items() if not said.advice] == [StopReason.FINAL_ANSWER]


def test_a_stopped_reply_is_never_an_answer(engine, bank, open_task):
    page = words(open_task(engine.run(completion("length", "I have refunded", [refund_call()]))))
    assert "Not an answer" in page
    assert "written by a model" not in page
    assert EXPLANATIONS[StopReason.TRUNCATED].advice in page
    assert "Did not happen: refused" in page


@pytest.mark.parametrize("effort", [answers.EFFORT, 0])
def test_an_answer_is_labelled_and_marked_where_no_source_supports_it(engine, bank, open_task, monkeypatch, effort):
    monkeypatch.setattr(answers, "EFFORT", effort)
    engine.serve(*bank.tools, instructions="Returns take 45 days.")
    said = "Ticket 8812: you paid 1000, allow 45 days, and quote ZX-99812."
    task = engine.run(propose(order_call()), answer(said), prompt="Ticket 8812")
    tasks.follow_up(engine.actor("operator"), task.pk, "What is ZX-99812?")  # A later message is no source.
    page = open_task(task, "operator")
    assert "written by a model: deepseek-flash (DeepSeek)" in words(page)
    if not effort:
        page = open_task(task, "operator", re.search(r'href="/tasks/\w+/(values/answer/\d+/)"', page.text)[1])
    assert re.findall(r"<mark title[^>]*>(.*?)</mark>", page.text) == ["ZX-99812"]


def test_hostile_text_stays_text_wherever_it_is_stored(engine, bank, open_task):
    hostile = "<img src=x>\0\ud800"
    bank.on_read = lambda: {hostile: hostile}
    first = completion("tool_calls", hostile, [order_call(call_id=hostile), call(hostile, hostile)])
    first["choices"][0]["message"]["reasoning_content"] = hostile
    task = engine.run(first, answer(hostile), prompt=hostile, reference=hostile, context={hostile: hostile})
    for last in (http_error(400, hostile), completion(hostile, hostile)):
        engine.provider.script.append(last)
        engine.work(tasks.follow_up(engine.actor("operator"), task.pk, hostile))
        pages = [open_task(task, path=path) for path in ("", "rounds/1/", "rounds/3/")]
        for page in (*pages, engine.client("operator").get("/tasks/")):
            assert "&lt;img src=x&gt;" in page.text
            assert "<img" not in page.text
            assert "\0" not in page.text


def test_reasoning_tracebacks_and_raw_messages_are_for_developers(engine, bank, open_task):
    bank.on_read = raises(RuntimeError("a-private-error"))
    first = propose(order_call())
    first["choices"][0]["message"]["reasoning_content"] = "a-private-thought"
    task = engine.run(first, answer("Done."))
    assert re.search("a-private-thought.*a-private-error", open_task(task).text, re.S)
    assert "Traceback <code>RuntimeError: a-private-error</code></summary>" in open_task(task).text
    values = f"values/reasoning/{task.rounds.get(number=1).pk}/", f"values/trace/{task.proposals.get().pk}/"
    assert all("a-private" in open_task(task, path=path).text for path in (*values, "rounds/1/"))
    for role in ("operator", "approver", "auditor"):
        assert not any(
            "a-private" in open_task(task, role, path).text for path in ("", "live/", "rounds/1/", "rounds/2/")
        )
        assert [engine.client(role).get(f"/tasks/{task.pk}/{path}").status_code for path in values] == [403, 403]


def test_no_part_of_a_task_reaches_another_team_or_comes_through_another_task(engine, bank):
    engine.serve(*bank.tools, name="payroll", team="billing")
    task = engine.run(propose(order_call()), agent="payroll", by=engine.actor("insider", "operator", teams=["billing"]))
    result, outsider = f"values/result/{task.proposals.get().pk}/", engine.client("developer")
    paths = [f"/tasks/{task.pk}/{path}" for path in ("", "live/", "rounds/1/", result)]
    assert [outsider.get(path).status_code for path in (*paths, f"/tasks/{engine.run().pk}/{result}")] == [404] * 5
    assert [engine.client("auditor").get(path).status_code for path in paths] == [200] * 4
    assert [engine.client("admin").get(path).status_code for path in paths] == [403] * 4


def test_a_round_opens_to_the_request_that_was_sent(engine, bank, open_task, provider):
    engine.serve(*bank.tools, instructions="Be brief.", model={"tool_choice": "required"})
    task = engine.run(propose(order_call()), completion("length", "Cut"))
    provider.script += [propose(order_call("B2")), http_error(400)]
    engine.work(tasks.follow_up(engine.actor("operator"), task.pk, "Go on."))
    pages = [open_task(task, path=f"rounds/{number}/").text for number in (1, 2, 3, 4)]
    shown = [json.loads(html.unescape(re.search(r'class="json-text">(.*?)</pre>', page, re.S)[1])) for page in pages]
    assert shown == provider.requests


def test_what_the_provider_ran_itself_is_marked_as_such(engine, open_task):
    engine.serve(model={"api": "responses", "web_search": True})
    search = {"type": "web_search_call", "id": "ws_1", "status": "completed", "action": {"query": "desk lamps"}}
    said = {"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": "Found some."}]}
    task = engine.run({"status": "completed", "output": [search, said]})
    assert re.search("Provider-run .*neither judged nor dispatched.*desk lamps.*Found some", words(open_task(task)))
    assert "web_search" in open_task(task, path="rounds/1/").text.partition("Reply")[0]


def test_a_provider_stop_shows_its_attempts_and_can_be_retried(engine, bank, open_task):
    task = engine.run(propose(order_call()), http_error(402, "No credit."))
    page = words(open_task(task, "operator"))
    assert "Attempt 1 failed HTTP 402" in page
    assert EXPLANATIONS[StopReason.PROVIDER_BALANCE].happened in page
    assert "/retry/" in open_task(task, "operator").text
    assert "/retry/" not in open_task(task, "auditor").text
    engine.client("operator").post(f"/tasks/{task.pk}/retry/")
    assert (engine.work(task).status, bank.reads) == ("completed", ["A1"])
    assert "2 attempts" in words(open_task(task))


def test_an_early_follow_up_is_queued_and_one_that_is_refused_is_handed_back(engine, bank):
    task, client = engine.run(), engine.client("operator")
    assert client.post(f"/tasks/{task.pk}/follow-up/", {"content": "First"}).status_code == 302
    assert client.post(f"/tasks/{task.pk}/follow-up/", {"content": "Second"}).status_code == 302
    late = client.post(f"/tasks/{task.pk}/follow-up/", {"content": "My long second thought", "if_busy": "reject"})
    assert (late.status_code, "My long second thought" in late.text) == (409, True)
    client.post(f"/tasks/{task.pk}/cancel/")
    assert "Cancelled by operator." in words(client.get(f"/tasks/{task.pk}/"))


def test_a_poll_is_empty_until_something_changes(engine, bank, open_task, monkeypatch):
    monkeypatch.setattr("console.pages.tasks.task_page._REFRESH_SECONDS", 10**12)
    task = engine.start()
    poll = f"/tasks/{task.pk}/live/?seen=" + re.search(r'data-seen="([^"]+)"', open_task(task).text)[1]
    assert engine.client("operator").get(poll).status_code == 204
    engine.work(task)
    last = engine.client("operator").get(poll)
    assert "Done." in last.text
    assert "data-renew" not in re.match("<div[^>]*>", last.text)[0]


def test_the_query_count_does_not_grow_with_the_rounds(engine, bank):
    def queries(rounds):
        engine.serve(*bank.tools, budget=Budget(requests=50, calls=50))
        task = engine.run(*(propose(order_call(), refund_call(order_id=f"{rounds}-{n}")) for n in range(rounds)))
        while operation := task.operations.filter(state="pending").first():
            engine.approve(operation)
        client = engine.client("everyone", "developer", "approver", "auditor")
        with CaptureQueriesContext(connection) as made:
            assert len(rounds_on(client.get(f"/tasks/{task.pk}/"))) == rounds + 1
        return len(made)

    assert queries(5) == queries(12)  # A shorter task has no outline.


def test_a_long_task_shows_its_end_and_the_rest_on_demand(engine, bank, open_task, monkeypatch):
    monkeypatch.setattr(window, "SIZE", 4)
    task = long_task(engine, bank, 12)
    queries = "", "?from=1", "?at=call-6-1", "?from=999", "?from=x&at=op_nothing", "?from=7&grow"
    assert [rounds_on(open_task(task, path=query)) for query in queries] == [
        [9, 10, 11, 12], [1, 2, 3, 4], [4, 5, 6, 7], [12], [9, 10, 11, 12], [7, 8, 9, 10, 11, 12],
    ]  # fmt: skip
    assert ['class="message' in open_task(task, path=query).text for query in queries[:2]] == [False, True]


def test_a_long_value_is_loaded_on_demand(engine, bank, open_task):
    bank.on_read = lambda: {"rows": "x" * 20_000, "last": "the-very-end"}
    task = engine.run(propose(order_call()), prompt="word " * 5000 + "the-very-end")
    page = open_task(task, "operator").text
    wholes = re.findall(r'href="/tasks/\w+/(values/(?:message|result)/\d+/)"', page)
    assert "the-very-end" not in page
    assert ["the-very-end" in open_task(task, "operator", path).text for path in wholes] == [True, True]


def test_the_timeline_counts_each_moment_once_and_leaves_out_the_pause_before_a_follow_up(engine, bank):
    task = engine.run(propose(refund_call(), refund_call(order_id="B2")))
    for operation in task.operations.order_by("id"):
        engine.approve(operation)
    engine.work(tasks.follow_up(engine.actor("operator"), task.pk, "Thanks."))
    zero = timezone.now()

    def move(rows, *changes):
        for row, change in zip(rows.order_by("id"), changes, strict=True):
            rows.filter(pk=row.pk).update(**{name: zero + timedelta(seconds=at) for name, at in change.items()})

    move(Task.objects.all(), {"created_at": 0, "ended_at": 1004})
    move(Message.objects.all(), {"created_at": 0}, {"created_at": 1000})
    move(Attempt.objects.all(), {"started_at": 1}, {"started_at": 100}, {"started_at": 1002})
    Attempt.objects.update(seconds=2)
    move(
        task.operations.all(),
        {"created_at": 3, "approved_at": 13, "dispatched_at": 13, "unknown_at": 18, "ended_at": 48},
        {"created_at": 3, "approved_at": 98, "dispatched_at": 99, "ended_at": 100},
    )
    spent = {lane.name: round(lane.seconds) for lane in timeline(Task.objects.get())}
    assert spent == {"queue": 4, "model": 6, "tools": 6, "people": 60, "reconciliation": 30}


def test_an_import_shows_its_findings_at_the_guilty_messages_and_claims_no_decision(engine, open_task):
    messages = [
        {"role": "user", "content": "Refund it."},
        {"role": "assistant", "content": None, "tool_calls": [refund_call(call_id="lost")]},
        {"role": "tool", "tool_call_id": "stray", "content": "plain words"},
        {"role": "oracle", "content": "a-private-entry"},
        {"role": "assistant", "content": "Refunded."},
    ]
    list(imports.import_file(SYSTEM, io.BytesIO(json.dumps({"messages": messages}).encode()), "chat.json"))
    task = Task.objects.get()
    page = open_task(task)
    assert "Nothing in it was decided or run by Countersign" in words(page)
    assert re.search(r"lost .*Validation decision Error unanswered_call message 1 .*No result in the file", words(page))
    assert re.search(r"plain words Error orphan_result message 2", words(page))
    assert all(page.text.count(f'id="finding-{finding.pk}"') == 1 for finding in task.findings.all())
    assert not re.search("Valid ·|Succeeded|follow-up/", page.text)
    assert "a-private-entry" in page.text
    assert "a-private-entry" not in open_task(task, "auditor").text
    entry = f"/tasks/{task.pk}/values/message/{task.messages.get(role='other').pk}/"
    assert engine.client("auditor").get(entry).status_code == 404
