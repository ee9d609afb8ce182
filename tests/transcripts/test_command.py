import json
import subprocess
import sys
from pathlib import Path

import pytest

SAMPLE = Path(__file__).with_name("samples") / "chat.json"
PROGRAM = "import sys; from console.management.commands.lint import Command; Command().run_from_argv(sys.argv)"


def run(*arguments, **options):
    command = [sys.executable, "-c", PROGRAM, "lint", *map(str, arguments)]
    return subprocess.run(command, capture_output=True, text=True, cwd=Path(__file__).parents[2], **options)


@pytest.fixture
def faulty(tmp_path):
    calls = [{"id": f"c{n}", "function": {"name": "wipe\x1b[2J\u202e\ud800", "arguments": "{}"}} for n in range(120)]
    path = tmp_path / "faulty.json"
    path.write_text(json.dumps([{"role": "assistant", "tool_calls": calls}, {"role": "user", "content": "Well?"}]))
    return path


def test_a_clean_file_from_a_pipe():
    checked = (
        "Checked the pairing of calls and results, their arguments against the tools' schemas, "
        "and the format of Chat Completions. The model's name points to no provider's own rules.\n"
    )
    done = run("/dev/stdin", input=SAMPLE.read_text())
    assert (done.returncode, done.stdout, done.stderr) == (0, f"1 transcript, 2 calls: no findings.\n{checked}", "")


def test_the_report_names_the_fault_and_cannot_steer_the_terminal(faulty):
    done = run(faulty)
    assert done.returncode == 1
    assert done.stdout.startswith(f"{faulty} (chat)\n  message 0: error unanswered_call\n")
    assert "wipe\\x1b[2J\\u202e\\ud800 (c0)" in done.stdout
    assert "\x1b" not in done.stdout


def test_other_files_are_reported_beside_an_unreadable_one(tmp_path, faulty):
    (empty := tmp_path / "empty").mkdir()
    done = run(tmp_path / "absent.json", faulty, empty, SAMPLE, "--json")
    first, second = json.loads(done.stdout)["transcripts"]
    assert (done.returncode, len(first["calls"]), len(first["findings"])) == (2, 120, 120)
    assert second["calls"][0] == {"call_id": "k1", "tool": "track", "result": "in Łódź"}
    assert [line.split(": ")[0] for line in done.stderr.splitlines()] == [f"{tmp_path}/absent.json", str(empty)]


def test_an_ignored_rule_fails_nothing(faulty):
    done = run(faulty, "--ignore", "unanswered_call", "--ignore", "open_call,reused_call_id")
    assert done.returncode == 0
    assert done.stdout.startswith("1 transcript, 120 calls: no findings. Ignored: 120 findings.\n")
    done = run(faulty, "--ignore", "unanswered")
    assert (done.returncode, "No rule is called 'unanswered'" in done.stderr) == (2, True)


def test_a_folder_with_a_paste_and_something_unread(tmp_path):
    strange = {"role": "assistant", "content": [{"invokeAction": {"name": "f"}}]}
    (tmp_path / "runs").mkdir()
    (tmp_path / "runs" / "paste.txt").write_text(repr([strange]))
    (tmp_path / "first.JSON").write_text(SAMPLE.read_text())
    for name in ("notes.txt", "README.md", ".hidden.json"):
        (tmp_path / name).write_text("Nothing to lint.")
    done = run(tmp_path)
    assert (done.returncode, "passed over 2 files" in done.stderr) == (0, True)
    assert "(chat)\n  Read as a printed Python value.\n  message 0: warning unread_content" in done.stdout
    assert done.stdout.endswith("2 calls: 1 warning. Not everything was read: unread_content in 1 place.\n")
    notes = [each["notes"] for each in json.loads(run(tmp_path, "--json").stdout)["transcripts"]]
    assert notes == [[], ["Read as a printed Python value."]]


def answered_with(path, words, messages=({"role": "user", "content": "Hi"},)):
    exchange = {"request": {"model": "gpt-4o", "messages": messages}, "response": {"error": {"message": words}}}
    path.write_text(json.dumps(exchange))
    return path


def test_a_refusal_fails_though_lint_cannot_explain_it_and_a_rate_limit_does_not(tmp_path):
    refused = answered_with(tmp_path / "refused.json", "This model's maximum context length is 512 tokens.")
    limited = answered_with(tmp_path / "limited.json", "Rate limit reached for gpt-4o.")
    done = run(refused, limited, "--json")
    errors = [each["provider_error"] for each in json.loads(done.stdout)["transcripts"]]
    assert (done.returncode, [(each["rule"], each["refused"]) for each in errors]) == (1, [(None, True), (None, False)])
    done = run(refused, limited, "--ignore", "provider_error")
    assert done.returncode == 0
    assert "as in a rate limit or an outage: 1 request. Ignored: 1 refusal.\n" in done.stdout


def test_a_refusal_is_ignored_with_the_rule_that_explains_it(tmp_path):
    orphan = [{"role": "tool", "tool_call_id": "c1", "content": "Late."}]
    done = run(answered_with(tmp_path / "t.json", "No tool call found for c1.", orphan), "--ignore", "orphan_result")
    assert (done.returncode, "Ignored: 1 finding, 1 refusal." in done.stdout) == (0, True)
