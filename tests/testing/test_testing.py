from pathlib import Path

import pytest

from loops import Agent, Model
from loops.testing import run
from tests.docs.pages import python_of
from tests.support.users_pytest import run_pytest


@pytest.mark.slow
def test_a_users_suite_passes_and_leaves_their_installation_alone(tmp_path):
    theirs = {"COUNTERSIGN_HOME": str(tmp_path / "home"), "DATABASE_URL": f"sqlite:///{tmp_path}/real.sqlite3"}
    theirs |= {"COUNTERSIGN_AGENTS": "absent.py", "PYTEST_PLUGINS": "pytest_django.plugin"}
    done = run_pytest(tmp_path, Path(__file__).with_name("users_suite.py").read_text(), **theirs)
    assert done.returncode == 0, done.stdout
    assert not (tmp_path / "home").exists()
    assert not (tmp_path / "real.sqlite3").exists()


@pytest.mark.slow
def test_a_users_tests_of_policy_pass(tmp_path):
    done = run_pytest(tmp_path, Path(__file__).with_name("users_policy_suite.py").read_text())
    assert "5 passed" in done.stdout, done.stdout


def test_it_refuses_a_database_that_it_did_not_make():
    with pytest.raises(RuntimeError, match="database of its own"):
        run(Agent("a", model=Model("m", base_url="http://127.0.0.1:9"), tools=[]), "Hello.", "Hello.")


@pytest.mark.slow
def test_the_manuals_examples_pass(tmp_path):
    done = run_pytest(tmp_path, "\n\n".join(python_of("docs/testing.md")))
    assert "2 passed" in done.stdout, done.stdout
