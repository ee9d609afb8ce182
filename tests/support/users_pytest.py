"""Run pytest as a user would: in a folder and a process of its own, with none of this project's configuration."""

import os
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[2]


def run_pytest(folder, source, **variables):
    (folder / "test_mine.py").write_text(source, encoding="utf-8")
    (folder / "pytest.ini").write_text("[pytest]\n")
    env = {name: value for name, value in os.environ.items() if not name.startswith("DJANGO_")}
    env |= {"PYTHONPATH": str(ROOT), "PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1", **variables}
    command = [sys.executable, "-m", "pytest", "-q", "test_mine.py"]
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True, timeout=180)
