"""Every benchmark still runs, at a size that measures nothing."""

import os
import re
import subprocess
import sys

import pytest

from tests.benchmarks.installation import ROOT
from tests.support.shared import NOT_HERE, SHARED

pytestmark = pytest.mark.slow
# Each benchmark's arguments, and a part of what it must print.
BENCHMARKS = {
    "answer_check": ("tests/transcripts/samples/chat.json", "Altered identifiers caught"),
    "audit": ("40", "/audit/operations/"),
    "burst": ("", "ms at rest"),
    "evals": ("", "2 of 2 passed"),
    "gate": ("", "waiting callers"),
    "imports": ("--megabytes 0.02", "one-log"),
    "lint": ("--megabytes 1 --shape records", "--json"),
    "listeners": ("", "idle event streams"),
    "long_page": ("--rounds 150", " times"),
    "long_task": ("", "values/result"),
    "masking": ("", " times "),
    "neighbours": ("", "all have succeeded"),
    "pages": ("--tasks 100 --requests 1", "system"),
    "peers": ("", "in memory"),
    "policy": ("", "allowance"),
    "processes": ("--scale 0.01", "hold no worker"),
    "provenance": ("tests/transcripts/samples/chat.json", "Real writes with a value found nowhere"),
    "recording": ("", "a byte at"),
    "report": ("", "times the task list"),
    "rounds": ("", "a loop in memory"),
    "statement": ("1000", "Ten times the rows"),
    "statements": ("", "a gated read"),
    "streaming": ("", "a word arrives"),
    "workers": ("", "rounds a second"),
}


def test_no_benchmark_is_left_out():
    files = (ROOT / "tests" / "benchmarks").glob("*.py")
    programs = {file.stem for file in files if re.search(r"^if __name__ ==", file.read_text(), re.MULTILINE)}
    assert programs - {"seed"} == BENCHMARKS.keys()


@pytest.mark.parametrize("name", BENCHMARKS)
def test_it_runs_at_a_tiny_size(name):
    if name in ("peers", "recording") and not SHARED.is_dir():
        pytest.skip(NOT_HERE)
    arguments, printed = BENCHMARKS[name]
    own = ("DJANGO_", "COUNTERSIGN_", "TEST_DATABASE_URL", "DATABASE_URL")
    env = {key: value for key, value in os.environ.items() if not key.startswith(own)} | {"TINY_BENCHMARKS": "1"}
    command = [sys.executable, "-m", f"tests.benchmarks.{name}", *arguments.split()]
    ran = subprocess.run(command, env=env, cwd=ROOT, capture_output=True, text=True)
    assert (ran.returncode, printed in ran.stdout) == (0, True), ran.stdout + ran.stderr[-3000:]
