"""The outline, `e`, finding text, sub-agents, and a provider's error on the page."""

import json
import re

import pytest

from loops import Budget
from loops.actions import exports, forks
from loops.ingest.files.importing import raw_entries
from loops.insight import indexer
from loops.models import Task
from tests.support.bank import Bank, order_call
from tests.support.pages import words
from tests.support.provider import answer, call, propose
from tests.support.transcripts import calls, import_bytes, imported, log_line, long_log, says, user


def page(engine, task, query="", role="developer"):
    return engine.client(role).get(f"/tasks/{task.pk}/{query}")


def rounds_on(response):
    return [int(number) for number in re.findall(r'id="round-(\d+)"', response.text)]


def import_log(lines, **options):
    [stored] = import_bytes("\n".join(map(json.dumps, lines)).encode(), **options)
    return Task.objects.get(pk=stored.task_id)


@pytest.fixture
def long(engine):
    return import_log(long_log(400, failing=(137, 311)))


def test_the_first_page_shows_where_the_problems_are(engine, long):
    first = page(engine, long)
    assert rounds_on(first) == list(range(1, 51))
    assert re.search(r"400 rounds 2 failed .* 1 Fix the build Round 137: failed Round 311: failed", words(first))
    assert long.title == "Fix the build"
    leads = [
        re.search(r'data-leads-on href="[^"]*#([^"]+)"', page(engine, long, query).text)[1]
        for query in ("", "?at=call-137-1", "?at=call-311-1")
    ]
    assert leads == ["call-137-1", "call-311-1", "call-137-1"]
    assert rounds_on(page(engine, long, "?only=problems")) == [137, 311]


def test_a_text_is_found_in_any_round_and_a_search_hit_opens_there(engine, long):
    found = page(engine, long, "?q=OUTPUT+260.")
    assert 260 in rounds_on(found)
    assert "1 text with “OUTPUT 260.”, in all rounds" in words(found)
    indexer.catch_up()
    hits = engine.client("developer").get("/search/", {"q": '"output 260"'})
    query = re.search(rf'href="/tasks/{long.pk}/([^"#]*)#round-260"', hits.text)[1]
    assert 260 in rounds_on(page(engine, long, query.replace("&amp;", "&")))


def test_what_the_reader_may_not_see_is_not_found(engine):
    engine.serve(*Bank(sensitive=["note"]).tools)
    rounds = [says(f"Round {number}", reasoning_content="private thought") for number in range(6)]
    task = imported(user("Hi."), calls(("a", "refund", {"note": "swordfish"})), *rounds)
    assert "No texts with" in words(page(engine, task, "?q=swordf"))
    assert "No texts with" in words(page(engine, task, "?q=private", role="operator"))
    assert "6 texts with" in words(page(engine, task, "?q=private"))


def test_a_loop_in_a_task_of_our_own_is_marked_once(engine, bank):
    engine.serve(*bank.tools, budget=Budget(requests=20))
    task = engine.run(*(propose(order_call(name)) for name in "ABBBBC"), propose(call("nothing", {})))
    said = words(page(engine, task))
    assert "8 rounds 1 refused 1 loop" in said
    assert ("Round 4: loop" in said, said.count("third round running")) == (True, 1)


def side_chain(name, prompt):
    """As older logs write one: only each line's parent tells whose it is."""
    contents = [
        ("user", prompt),
        ("assistant", [{"type": "tool_use", "id": name, "name": "Grep", "input": {}}]),
        ("user", [{"type": "tool_result", "tool_use_id": name, "content": f"Seen by {name}"}]),
        ("assistant", f"Report of {name}"),
    ]
    return [
        log_line(kind, content, isSidechain=True, uuid=f"{name}{at}", parentUuid=f"{name}{at - 1}" if at else None)
        for at, (kind, content) in enumerate(contents)
    ]


@pytest.fixture(params=["between", "after the answer"])
def delegating(request, engine):
    asks = [{"type": "tool_use", "id": f"t{n}", "name": "Task", "input": {"prompt": f"Look {n}"}} for n in (1, 2)]
    told = [{"type": "tool_result", "tool_use_id": f"t{n}", "content": "Found."} for n in (1, 2)]
    start, end = [log_line("user", "Go"), log_line("assistant", asks)], [log_line("user", told)]
    end.append(log_line("assistant", "All done."))
    sides = [line for pair in zip(side_chain("b", "Look 2"), side_chain("a", "Look 1"), strict=True) for line in pair]
    return import_log(start + (sides + end if request.param == "between" else end + sides))


def test_a_sub_agents_steps_fold_under_the_call_that_started_them(engine, delegating):
    said = words(page(engine, delegating))
    folds = re.findall(r"Sub-agent Side chain, 1 call Started by call (\d) of round 1 .*?Report of (\w)", said)
    assert folds == [("2", "b"), ("1", "a")]
    assert said.rindex("Report of") < said.index("All done.")


def test_forks_and_exports_leave_sub_agents_out(engine, bank, provider, delegating):
    developer = engine.actor("developer")
    provider.script += [propose(order_call()), answer("Again.")]
    fork = engine.work(forks.fork(developer, delegating.pk, delegating.requests, "shop", forks.Changes()))
    assert [message["role"] for message in provider.requests[0]["messages"][1:]] == [
        "user",
        "assistant",
        "tool",
        "tool",
    ]
    assert (fork.status, list(fork.rounds.order_by("pk").values_list("number", flat=True))) == ("completed", [1, 6, 7])
    assert "Grep" not in exports.request_text(developer, delegating.pk)
    assert f'href="/tasks/{fork.pk}/">at round 6' in page(engine, delegating).text


def refused(words_, messages):
    request = {"model": "claude-opus-5", "max_tokens": 9, "messages": messages}
    return json.dumps({"request": request, "response": {"error": {"message": words_}}})


def test_an_unexplained_error_leads_and_the_page_opens_at_its_place(engine):
    messages = [each for number in range(80) for each in (user(f"Question {number}"), says("Yes."))]
    pasted = refused("messages.140.content.0: Extra inputs are not permitted", messages)
    opened = engine.client("developer").post("/import/", {"text": pasted}, follow=True)
    said = words(opened)
    assert re.search(r"The provider said message 140 Go there messages.140.* Lint cannot explain this error", said)
    assert re.search(r"Question 70 The provider said", said)
    assert "nothing wrong" not in said
    assert "Checked the pairing of calls and results" in said


def test_an_explained_error_gives_its_cause_and_mend(engine):
    pasted = refused("messages.1: all messages must have non-empty content", [user("Hi"), says([]), user("Well?")])
    said = words(engine.client("developer").post("/import/", {"text": pasted}, follow=True))
    assert "non-empty content This message has no content. Mend: Drop the message" in said
    assert "cannot explain" not in said


def test_a_gateways_web_page_is_named_and_folded(engine, bank, provider):
    engine.serve(*bank.tools, budget=Budget(retries=0))
    html = "<html><head><title>502 Bad Gateway</title></head><body><center>nginx</center></body></html>"
    task = engine.run((502, html, {}))
    shown = re.sub(r"<details class=\"fold\">.*?</details>", "", page(engine, task).text, flags=re.DOTALL)
    assert ("The answer was a web page: 502 Bad Gateway" in shown, "nginx" in shown) == (True, False)


@pytest.mark.parametrize("reference", ["", "R-1"])
def test_a_log_that_has_grown_extends_its_task(engine, reference):
    def content(task):
        rounds = task.proposals.order_by("pk").values_list("round__number", "arguments", "result__text")
        findings = list(task.findings.values_list("rule", "round__number"))
        messages = task.messages.order_by("after_round", "pk").values_list("after_round", "text")
        return list(rounds), findings, list(messages), task.requests, task.calls

    lines = long_log(8, failing=(2,))
    first = import_log(lines[:9], reference=reference)
    kept = first.rounds.get(number=1).pk
    for length in (10, 13, len(lines), 9):
        assert import_log(lines[:length], reference=reference) == first
    first.refresh_from_db()
    assert content(first) == content(import_log(lines, team="other"))
    assert first.rounds.get(number=1).pk == kept
    assert list(map(json.loads, raw_entries(first, 0, 99))) == lines
    assert import_log([*lines[:8], log_line("assistant", "Another way.")]) != first


def test_a_grown_log_under_another_reference_is_another_task(engine):
    lines = long_log(4)
    one, other = (import_log(lines[:6], reference=name) for name in ("R-1", "R-2"))
    assert [import_log(lines, reference=name) for name in ("R-2", "R-1", "R-2")] == [other, one, other]
