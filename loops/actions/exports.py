"""Take a task out of the console, masked and on the record."""

import sys
from pathlib import Path

from django.conf import settings

from loops import masks
from loops.actions import access
from loops.actions.forks import find_material
from loops.audit import log as audit
from loops.core import jsontext
from loops.models import Actor, Task
from loops.models.db import writing
from loops.replay.export_pytest import as_test
from loops.replay.export_request import as_request
from loops.replay.sendable import main_conversation
from loops.tools.agent import Agent


@masks.as_stored()  # An export masks by itself, since it may put made-up values where a page has dots.
def request_text(actor: Actor, task_id: str) -> str:
    task = find_material(actor, task_id)
    entries = main_conversation(task)
    text = jsontext.dumps(as_request(task, entries, masks.mask_of(task)), indent=2) + "\n"
    _record(actor, task, "request")
    return text


@masks.as_stored()
def pytest_source(actor: Actor, task_id: str, agent_name: str) -> str:
    task = find_material(actor, task_id)
    agent = access.find_agent(actor, agent_name)
    entries = main_conversation(task)
    source = as_test(task, entries, masks.mask_of(task), agent, _declaration_of(agent))
    _record(actor, task, "test")
    return source


def _record(actor: Actor, task: Task, format: str) -> None:
    with writing():
        audit.record("task.export", actor, task=task.pk, format=format)


def _declaration_of(agent: Agent) -> tuple[str, str]:
    """Return the module and the variable to import the agent from, in a test that lies beside the agents file."""
    name = Path(settings.AGENTS).stem if settings.AGENTS.endswith(".py") else settings.AGENTS
    module = sys.modules.get(f"countersign_agents_{name}") or sys.modules[name]
    variable = next(variable for variable, value in vars(module).items() if value is agent)
    importable = all(part.isidentifier() for part in name.split("."))
    return name if importable else "agents", variable
