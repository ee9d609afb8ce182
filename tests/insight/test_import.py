import json
from concurrent.futures import ThreadPoolExecutor

import pytest
from django.core.files.uploadedfile import SimpleUploadedFile
from django.core.management import CommandError, call_command
from django.db import connection

from loops import transcripts
from loops.actions import tasks
from loops.actions.errors import Conflict, Invalid
from loops.ingest.files import importing
from loops.ingest.files.import_rows import Rows
from loops.models import AgentSnapshot, Task
from tests.support.bank import Bank
from tests.support.shared import DATA, needs_shared
from tests.support.transcripts import calls, import_bytes, imported, result, says, user

CORPUS = DATA / "transcripts"
LONG = [user("Go."), *(m for n in range(30) for m in (calls((f"c{n}", "t", {"n": n})), result(f"c{n}", f"r{n}")))]


def stored_calls(task, **which):
    return list(task.proposals.filter(**which).order_by("pk").values_list("tool", "arguments", "result__text"))


def model_calls(transcript):
    made = [call for turn in transcript.turns() if turn.round for call in turn.calls]
    return [(call.tool, call.arguments, call.result and call.result.text) for call in made]


@needs_shared
@pytest.mark.slow
def test_every_real_file_imports_renders_and_exports_without_loss(engine, bank, catch_up):
    client = engine.client("developer")
    files = [path for path in sorted(CORPUS.rglob("*.json*")) if path.name != "expected.json"]
    assert len(files) >= 39
    for path in files:
        with path.open("rb") as file:
            originals = list(transcripts.read(file))
        for stored, original in zip(import_bytes(path.read_bytes()), originals, strict=True):
            task = Task.objects.get(pk=stored.task_id)
            assert stored_calls(task) == model_calls(original), path
            assert importing.raw_entries(task, 0, 10**6) == [message.raw_json for message in original.messages]
            assert task.findings.count() == len(transcripts.lint(original))
            assert not task.findings.filter(message_index__isnull=False, message=None, round=None).exists()
            [again] = import_bytes(client.get(f"/tasks/{task.pk}/export/request/").content)
            assert stored_calls(Task.objects.get(pk=again.task_id)) == stored_calls(task, round__sub_agent=None), path
        for page in ("", "source/", "replay/", "fork/", f"compare/?with={again.task_id}"):
            assert client.get(f"/tasks/{task.pk}/{page}").status_code == 200, (path, page)
    catch_up()


def test_each_entry_and_finding_has_its_place(engine):
    task = imported(
        {"role": "system", "content": "Be brief."},
        user("Hi \x00\ud800"),
        calls(("a", "t", {}), ("b", "t", {})),
        user("Intruder"),
        result("a", "one"),
        result("a", "two"),
        {"odd": 1},
        says("Bye."),
    )
    assert list(task.messages.order_by("pk").values_list("role", "text")) == [
        *[("system", "Be brief."), ("user", "Hi \x00\ud800"), ("user", "Intruder")],
        *[("tool", "two"), ("other", '{"odd": 1}')],
    ]
    places = {f.rule: f.proposal.call_id if f.proposal else f.message.text for f in task.findings.all()}
    assert places == {"unanswered_call": "b", "interleaved_message": "Intruder", "duplicate_result": "two"}
    assert (task.requests, task.calls, AgentSnapshot.objects.count(), task.operations.count()) == (2, 2, 0, 0)
    with pytest.raises(Conflict, match="read-only"):
        tasks.follow_up(engine.actor("developer"), task.pk, "Go on.")


def test_importing_again_adds_nothing_however_the_file_was_saved(engine):
    record = {"messages": [user("é")]}
    first, twin = import_bytes(f"{json.dumps(record)}\n{json.dumps(record)}".encode())
    [again] = import_bytes(json.dumps(record, indent=2, ensure_ascii=False).encode("utf-16"))
    assert (first.is_new, twin.is_new, again.is_new, again.task_id) == (True, False, False, first.task_id)
    assert import_bytes(json.dumps(record).encode(), team="billing")[0].is_new


def test_a_bad_line_is_named_and_nothing_of_its_file_is_stored(engine):
    lines = [json.dumps({"messages": [user(str(n))]}) for n in range(300)]
    with pytest.raises(Invalid, match=r"file\.json: line 301"):
        import_bytes("\n".join([*lines, "{oops"]).encode())
    assert not Task.objects.exists()


@pytest.mark.parametrize("weight", [30_000, importing.BATCH_WEIGHT])
def test_imports_of_one_file_at_one_moment_make_one_whole_task(engine, monkeypatch, weight):
    monkeypatch.setattr(importing, "BATCH_WEIGHT", weight)

    def work(_):
        try:
            return imported(*LONG).pk
        finally:
            connection.close()

    with ThreadPoolExecutor(3) as pool:
        assert len(set(pool.map(work, range(3)))) == 1
    task = Task.objects.get()
    assert (task.detail, [text for *_, text in stored_calls(task)]) == ("", [f"r{n}" for n in range(30)])


def test_a_long_import_that_is_interrupted_leaves_nothing(engine, monkeypatch):
    monkeypatch.setattr(importing, "BATCH_WEIGHT", 30_000)
    save = Rows.save

    def save_once(parts):
        if Task.objects.filter(rounds__isnull=False).exists():
            raise KeyboardInterrupt
        save(parts)

    monkeypatch.setattr(Rows, "save", save_once)
    with pytest.raises(KeyboardInterrupt):
        imported(*LONG)
    assert not Task.objects.exists()


def test_an_import_hides_what_a_served_tool_calls_sensitive(engine):
    engine.serve(*Bank(sensitive=["note"]).tools)
    task = imported(user("Use swordfish."), calls(("a", "refund", {"note": "swordfish"})))
    for page in ("", "source/", "fork/?round=2", "replay/", "export/request/", f"compare/?with={task.pk}"):
        assert "swordfish" not in engine.client("developer").get(f"/tasks/{task.pk}/{page}").text, page


@pytest.mark.parametrize("words", [5, 50])
def test_a_finding_quotes_no_part_of_a_sensitive_value(engine, words):
    engine.serve(*Bank(sensitive=["note"]).tools)
    refund = {"name": "refund", "parameters": {"properties": {"note": {"maxLength": 20}}}}
    made = calls(("a", "refund", {"note": " ".join(["swordfish"] * words)}))
    task = imported(user("Go."), made, tools=[{"type": "function", "function": refund}])
    page = engine.client("auditor").get(f"/tasks/{task.pk}/").text
    assert "is too long" in page and "swordfish" not in page


def test_the_page_keeps_a_bad_paste_and_imports_the_good_file_beside_it(engine):
    good = SimpleUploadedFile("good.json", json.dumps([user("Fine.")]).encode())
    page = engine.client("developer").post("/import/", {"text": '{"messages": [</textarea>', "files": good})
    assert page.status_code == 422
    assert "Pasted text: line 1, column 15" in page.text
    assert "{&quot;messages&quot;: [&lt;/textarea&gt;</textarea>" in page.text
    assert Task.objects.get().pk in page.text


def test_only_developers_import_and_only_into_their_own_teams(engine):
    text = json.dumps([user("Hi.")])
    assert engine.client("operator").post("/import/", {"text": text}).status_code == 403
    assert engine.client("developer").post("/import/", {"text": text, "team": "hr"}).status_code == 403
    assert engine.api("operator").post("/api/v1/imports", text, "application/json").status_code == 403
    assert not Task.objects.exists()


def test_the_api_and_the_page_take_more_than_other_requests_may_hold(engine, settings):
    settings.DATA_UPLOAD_MAX_MEMORY_SIZE = 2000
    api, text = engine.api("developer"), json.dumps([user("word " * 1000)])
    first, second = (api.post("/api/v1/imports", text, "application/json").json()["items"] for _ in range(2))
    assert (first, second) == tuple([{"task": Task.objects.get().pk, "new": new}] for new in (True, False))
    page = engine.client("developer").post("/import/", {"long_text": SimpleUploadedFile("x", text.encode())})
    assert page.url == f"/tasks/{Task.objects.get().pk}/"
    assert "line 1" in api.post("/api/v1/imports?name=a.json", "[", "application/json").json()["detail"]


def test_the_command_goes_on_past_a_file_that_it_cannot_take(engine, tmp_path, capsys):
    (tmp_path / "[good].json").write_text(json.dumps([user("Hi.")]))
    with (tmp_path / "vast.json").open("wb") as vast:
        vast.truncate(200_000_001)
    with pytest.raises(CommandError, match="2 of 3 files"):
        call_command("import_transcripts", *(tmp_path / name for name in ("absent", "vast.json", "[good].json")))
    out, err = capsys.readouterr()
    assert f"1 imported, http://localhost:8000/tasks/{Task.objects.get().pk}/" in out
    assert "absent: No such file" in err
    assert "limit of 200 MB" in err


def test_an_import_belongs_to_its_senders_team(engine):
    def sent(name, teams, query=""):
        client = engine.api(name, "developer", teams=teams)
        return client.post(f"/api/v1/imports{query}", json.dumps([user(name)]), "application/json")

    assert Task.objects.get(pk=sent("bea", ["billing"]).json()["items"][0]["task"]).team == "billing"
    assert Task.objects.get(pk=sent("nina", []).json()["items"][0]["task"]).team == ""
    refused = sent("max", ["billing", "shipping"])
    assert (refused.status_code, "billing, shipping" in refused.json()["detail"]) == (403, True)
    named = sent("mia", ["billing", "shipping"], "?team=shipping")
    assert Task.objects.get(pk=named.json()["items"][0]["task"]).team == "shipping"
