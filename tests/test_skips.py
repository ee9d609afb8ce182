"""CI passes in a bare clone, and fails if a test was skipped for anything that it should have installed."""

import os
import subprocess
import sys

import pytest

from tests.support.shared import NOT_HERE


@pytest.mark.parametrize(("reason", "status"), [(NOT_HERE, 0), ("there is no chromium on PATH", 1)])
def test_only_the_lack_of_the_shared_folder_excuses_a_skip(tmp_path, pytestconfig, reason, status):
    (tmp_path / "test_it.py").write_text(f"import pytest\ndef test_it(): pytest.skip({reason!r})")
    env = {"CI": "true", "PYTHONPATH": str(pytestconfig.rootpath), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    command = [sys.executable, "-m", "pytest", "-p", "tests.support.selection"]
    done = subprocess.run(command, cwd=tmp_path, env=os.environ | env, capture_output=True, text=True)
    assert (done.returncode, "1 skipped" in done.stdout) == (status, True), done.stdout
