import json
import re

import pytest

from loops.actions import decisions, forks
from tests.support.bank import Bank, refund_call
from tests.support.pages import words
from tests.support.provider import call, propose
from tests.support.transcripts import calls, imported, result, says, user


def test_only_the_arguments_that_differ_are_marked(engine):
    def task(items, *more):
        made = calls(("a", "same", {}), ("b", "order", {"id": 1, "items": items}), *more)
        return imported(user("Hi."), made, result("a", "1"))

    one, other = task([{"n": 1}, "x"]), task([{"n": 2}, "x", "<y>"], ("c", "extra", {}))
    page = engine.client("developer").get(f"/tasks/{one.pk}/compare/", {"with": f"http://x/tasks/{other.pk}/"}).text
    assert re.findall("<mark[^>]*>(.*?)</mark>", page) == ["1", "2", "&quot;&lt;y&gt;&quot;"]
    assert re.search(r"2 of 3 calls\s+differ\.\s+They part at <a[^>]+>call 2<", page)
    assert "Only in B" in page


def test_a_long_comparison_opens_where_the_tasks_part(engine):
    one, other = (imported(*(calls((str(n), "t", {"n": n or end})) for n in range(150, -1, -1))) for end in (-1, -2))
    page = engine.client("developer").get(f"/tasks/{one.pk}/compare/?with={other.pk}").text
    assert (page.count("data-item"), "First divergence" in page) == (51, True)


def test_one_tasks_hidden_value_is_hidden_in_both(engine):
    engine.serve(*Bank(sensitive=["note"]).tools)
    one, other = imported(user("swordfish")), engine.run(propose(call("refund", {"note": "swordfish"})))
    assert "swordfish" not in engine.client("developer").get(f"/tasks/{one.pk}/compare/?with={other.pk}").text


def test_another_teams_task_is_neither_offered_nor_compared(engine):
    one, other = imported(user("Hi.")), imported(user("Payroll"), team="hr")
    page = engine.client("developer").get(f"/tasks/{one.pk}/compare/?with={other.pk}")
    assert (page.status_code, "Payroll" in page.text) == (404, False)


def compared(engine, one, other):
    return engine.client("developer").get(f"/tasks/{one.pk}/compare/?with={other.pk}")


def test_the_field_or_the_words_that_differ_in_a_result_are_marked(engine):
    def task(order, note):
        made = calls(("a", "get_order", {}), ("b", "get_note", {}), ("c", "spelt", {}))
        spelt = '{"a": 1, "b": 2}' if note == "late" else '{"b":2.0,"a":1}'
        return imported(user("Hi."), made, result("a", order), result("b", f"It came {note}"), result("c", spelt))

    page = compared(engine, task('{"id": 7, "pay": {"sum": 5}}', "late"), task('{"id": 7, "pay": {"sum": 6}}', "early"))
    assert re.findall(r"([\w.]+)</span><mark[^>]*>(.*?)</mark>", page.text) == [("pay.sum", "5"), ("pay.sum", "6")]
    assert re.findall("<mark>(.*?)<", page.text) == ["late", "early"]
    assert "2 of 3 calls differ" in words(page)


def test_tasks_that_differ_only_in_a_message_part_there(engine):
    def task(offer):
        return imported(user("Hi."), says(offer), user("Yes."), calls(("a", "t", {})), result("a", "1"), says("Done."))

    page = compared(engine, task("Shall I refund $5?"), task("Shall I refund $50?"))
    assert "1 of 4 messages differs. They part at message 2" in words(page)
    assert "<mark>$50?</mark>" in page.text


def test_a_simulated_write_is_not_shown_as_succeeded(engine, bank, provider):
    task = engine.run(propose(refund_call()))
    engine.approve(task.operations.get())
    provider.script.append(propose(refund_call()))
    fork = engine.work(forks.fork(engine.actor("developer"), task.pk, 1, "shop", forks.Changes()))
    page = words(compared(engine, task, fork))
    assert (page.count("Succeeded"), page.count("Simulated: did not run"), "They part" in page) == (1, 1, False)


def test_a_failed_call_is_not_the_same_as_one_that_succeeded_with_its_text(engine):
    one, other = (imported(calls(("a", "t", {})), result("a", "1") | {"error": failed}) for failed in (False, True))
    assert "Outcome differs" in words(compared(engine, one, other))


def test_a_result_that_answers_no_call_is_a_difference(engine):
    whole = [calls(("a", "t", {})), result("a", "1")]
    assert "They part at" in words(compared(engine, imported(result("b", "2"), *whole), imported(*whole)))


def test_instructions_that_only_one_import_has_are_a_difference(engine):
    bare, instructed = imported(user("Hi.")), imported({"role": "system", "content": "Be brief."}, user("Hi."))
    assert "Their instructions differ" in words(compared(engine, bare, instructed))
    assert "Their instructions differ" not in words(compared(engine, bare, imported(user("Hi."))))


def test_different_pictures_are_not_the_same(engine):
    def showing(data, *more):
        picture = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{data}"}}
        return imported(user([{"type": "text", "text": "This one."}, picture]), *more)

    assert "They part at message 2" in words(compared(engine, showing("AAAA"), showing("BBBB")))
    assert "They part at message 3" in words(compared(engine, showing("AAAA"), showing("AAAA", says("So."))))


def test_an_edited_write_is_not_the_same_as_its_simulation(engine, bank, provider):
    parent = engine.run(propose(refund_call()))
    operation = parent.operations.get()
    edited = json.loads(operation.arguments) | {"amount": 3.21}
    decisions.edit(engine.actor("editor", "approver"), operation.pk, operation.digest, json.dumps(edited))
    operation.refresh_from_db()
    engine.approve(operation)
    provider.script += [propose(refund_call())]
    fork = engine.work(forks.fork(engine.actor("developer"), parent.pk, 1, "shop", forks.Changes()))
    said = words(compared(engine, parent, fork))
    assert ("Edited write differs" in said, "3.21" in said, "Both have the same" in said) == (True, True, False)


@pytest.mark.parametrize(
    "made",
    [
        lambda text: [user(text)],
        lambda text: [calls(("a", "t", {"note": text}))],
        lambda text: [calls(("a", "t", {})), result("a", text)],
        lambda text: [calls(("a", "t", {})), result("a", json.dumps({"note": text}))],
    ],
)
def test_a_change_far_into_a_text_is_shown(engine, made):
    one, other = (imported(user("Hi."), *made("word " * 2000 + end)) for end in ("apples", "pears"))
    marked = " ".join(re.findall("<mark[^>]*>(.*?)</mark>", compared(engine, one, other).text))
    assert ("apples" in marked, "pears" in marked) == (True, True)
