"""Load the agents that a module or file declares."""

import hashlib
import importlib
import os
import sys
import traceback
from importlib.util import module_from_spec, spec_from_file_location
from pathlib import Path
from types import ModuleType

from loops.tools.agent import AnyAgent
from loops.tools.tool import WriteTool


class AgentsError(Exception):
    """The agents cannot be served. The message names the file, and the line where there is one."""


def load_agents(source: str) -> dict[str, AnyAgent]:
    """Import a module or a `.py` file, and return the agents at its top level, by name. Raises AgentsError."""
    try:
        module = _import_file(Path(source).expanduser()) if source.endswith(".py") else _import_module(source)
    except AgentsError:
        raise
    except (Exception, SystemExit) as error:
        raise AgentsError(f"{_place(source, error)}: {type(error).__name__}: {error}") from error
    agents: dict[str, AnyAgent] = {}
    for value in vars(module).values():
        if isinstance(value, AnyAgent) and agents.setdefault(value.name, value) is not value:
            raise AgentsError(f"{source}: two agents are called {value.name!r}")
    if not agents:
        raise AgentsError(f"{source}: no Agent is assigned to a name at the top level")
    return agents


def file_digest(source: str) -> str:
    """The SHA-256 of the file from which the agents were loaded. It is empty if there is no such file."""
    name = source if source.endswith(".py") else getattr(sys.modules.get(source), "__file__", None)
    path = Path(name or "").expanduser()
    return hashlib.sha256(path.read_bytes()).hexdigest() if path.is_file() else ""


def missing_key(agent: AnyAgent) -> str | None:
    variable = agent.key_variable
    if variable and not os.environ.get(variable, "").strip():
        return f"agent {agent.name!r} needs an API key in {variable}, which is not set"
    return None


def missing_hooks(agent: AnyAgent) -> list[str]:
    consequences = {
        "preview": "approvers will see only its arguments",
        "reconcile": "a person must settle every unknown outcome",
    }
    return [
        f"write tool {tool.name!r} has no {hook} hook: {consequence}"
        for tool in agent.tools.values()
        for hook, consequence in consequences.items()
        if isinstance(tool, WriteTool) and hook not in tool.hooks
    ]


def missing_subjects(agent: AnyAgent) -> list[str]:
    return [
        f"write tool {tool.name!r} has neither a subject nor repeatable=True: whatever moves money needs a subject, "
        "so that a repeat in other words is recognised, and an email, note or tag should be repeatable"
        for tool in agent.tools.values()
        if isinstance(tool, WriteTool) and tool.subject is None and not tool.repeatable
    ]


def _import_module(name: str) -> ModuleType:
    sys.path.append(str(Path.cwd()))
    return importlib.import_module(name)


def _import_file(path: Path) -> ModuleType:
    if not path.is_file():
        raise AgentsError(f"{path}: no such file")
    # A file named like a module already in use must not take its place.
    name = f"countersign_agents_{path.stem}" if path.stem in sys.modules else path.stem
    spec = spec_from_file_location(name, path)
    assert spec and spec.loader
    sys.path.insert(0, str(path.resolve().parent))
    module = module_from_spec(spec)
    sys.modules[name] = module
    spec.loader.exec_module(module)
    return module


def _place(source: str, error: BaseException) -> str:
    """Name the user's innermost top-level statement in a traceback, which is where a declaration went wrong."""
    frames = [frame for frame in traceback.extract_tb(error.__traceback__) if frame.name == "<module>"]
    own = [frame for frame in frames if "site-packages" not in frame.filename] or frames
    return f"{own[-1].filename}, line {own[-1].lineno}" if own else source
