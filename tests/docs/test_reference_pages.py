"""The short examples of the pages on the books, live conversations, lint and evals."""

import io
import json
import re
from decimal import Decimal

import pytest
from django.core.management import call_command

from loops.evals import files
from loops.models import Picture
from loops.transcripts import lint, read
from tests.api.test_pictures import attached
from tests.docs.pages import blocks_of, run_page, section_of
from tests.support.bank import refund_call
from tests.support.provider import answer, propose

CALL = {"id": "call_1", "type": "function", "function": {"name": "get_order", "arguments": "{}"}}
OPEN_CALL = [{"role": "user", "content": "Where is it?"}, {"role": "assistant", "tool_calls": [CALL]}]


def test_the_refund_of_the_books_has_its_amount_and_reference(engine):
    engine.serve(run_page("docs/books.md")["refund"])
    operation = engine.approve(engine.run(propose(refund_call(12)), answer("Done.")).operations.get())
    assert (Decimal(operation.amount), operation.currency, operation.service_reference) == (12, "EUR", "re_1")


def test_the_messages_of_a_live_conversation_reach_a_busy_task(engine, bank):
    engine.serve(*bank.tools)
    task = engine.run(propose(refund_call()))
    words, photo = map(json.loads, blocks_of("docs/conversations.md", "json"))
    photo["attachments"][0]["data"] = attached()["data"]  # The page shows only the start of a picture.
    for message in (words, photo):
        before = task.operations.get().digest
        reply = engine.api("operator").post(f"/api/v1/tasks/{task.pk}/messages", message, "application/json")
        assert reply.status_code < 300, reply.text
        assert task.operations.get().digest != before
    assert Picture.objects.count() == 1


def test_each_kind_of_paste_is_read():
    pastes = re.findall(r"`(.*)` \|$", section_of("docs/lint.md", "Paste what you have"), re.MULTILINE)
    assert pastes
    for paste in pastes:
        [transcript] = read(io.BytesIO(paste.encode()))
        assert (transcript.messages[0].text, lint(transcript)) == ("Hi", []), paste


@pytest.fixture
def request_file(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    return tmp_path / "request.json"


def test_lint_prints_the_report_that_is_shown(request_file, capsys):
    late_result = [{"role": "user", "content": "Well?"}, {"role": "tool", "tool_call_id": "call_1", "content": "Here."}]
    request_file.write_text(json.dumps(OPEN_CALL + late_result))
    with pytest.raises(SystemExit, match="1"):
        call_command("lint", "request.json")
    assert f"$ countersign lint request.json\n{capsys.readouterr().out}" == blocks_of("docs/lint.md", "console")[0]


def test_lint_prints_the_json_that_is_shown(request_file, capsys):
    request_file.write_text(json.dumps(OPEN_CALL))
    call_command("lint", "request.json", "--json")
    [printed] = json.loads(capsys.readouterr().out)["transcripts"]
    [shown] = json.loads(blocks_of("docs/lint.md", "json")[0])["transcripts"]
    [found], [shown_finding] = printed.pop("findings"), shown.pop("findings")
    assert found["text"].startswith(shown_finding.pop("text").removesuffix("…"))
    assert shown.items() <= printed.items() and shown_finding.items() <= found.items()


def test_the_case_that_is_written_by_hand_is_read():
    [(_, line)] = files.read(blocks_of("docs/evals.md", "json")[0].encode())
    assert ([write.tool for write in line.expect.writes], line.expect.must_say) == (["refund"], ["$5"])
