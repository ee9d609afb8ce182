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
    done = run("/dev/stdin", input=SAMPLE.read_text())
    assert (done.returncode, done.stdout, done.stderr) == (0, "1 transcript, 2 calls: no findings.\n", "")


def test_the_report_names_the_fault_and_cannot_steer_the_terminal(faulty):
    done = run(faulty)
    assert done.returncode == 1
    assert done.stdout.startswith(f"{faulty} (chat)\n  message 0: error unanswered_call\n")
    assert "wipe\\x1b[2J\\u202e\\ud800 (c0)" in done.stdout
    assert "\x1b" not in done.stdout


def test_other_files_are_reported_beside_an_unreadable_one(tmp_path, faulty):
    done = run(tmp_path / "absent.json", faulty, tmp_path, SAMPLE, "--json")
    first, second = json.loads(done.stdout)["transcripts"]
    assert (done.returncode, len(first["calls"]), len(first["findings"])) == (2, 120, 120)
    assert second["calls"][0] == {"call_id": "k1", "tool": "track", "result": "in Łódź"}
    assert [line.split(": ")[0] for line in done.stderr.splitlines()] == [f"{tmp_path}/absent.json", str(tmp_path)]
