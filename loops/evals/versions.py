"""What changed between two versions of an agent."""

from dataclasses import dataclass
from typing import Any

from loops.core import jsontext
from loops.models import AgentSnapshot
from loops.transcripts.diff import ABSENT, changes
from loops.transcripts.wording import changes_in_wording

_UNSHOWN = ("extra_body", "base_url")  # They may hold a credential.


@dataclass(frozen=True)
class Changed:
    instructions: list[tuple[str, str]]  # Pieces of text, each "same", "removed" or "added".
    settings: dict[str, list[Any]]  # Of the model and the budget: label -> [before, after].
    tools: dict[str, list[Any]]

    def __bool__(self) -> bool:
        return bool(self.instructions or self.settings or self.tools)


def between(earlier: AgentSnapshot, later: AgentSnapshot) -> Changed:
    old, new = earlier.value, later.value
    instructions = changes_in_wording(old["system"], new["system"])
    return Changed(instructions, _changed_settings(old, new), _changed_tools(old, new))


def _changed_settings(old: dict[str, Any], new: dict[str, Any]) -> dict[str, list[Any]]:
    old_settings = {"model": old["model"], "budget": old["budget"]}
    new_settings = {"model": new["model"], "budget": new["budget"]}
    changed: dict[str, list[Any]] = {}
    for path, before, after in changes(old_settings, new_settings):
        if path.count(".") <= 1 and ABSENT in (before, after):
            continue  # One release did not have this setting yet, which is no change of the agent's.
        if path.split(".")[1] in _UNSHOWN:
            changed[path] = ["(not shown)", "(changed)"]
        else:
            changed[path] = [_shown(before), _shown(after)]
    return changed


def _changed_tools(old: dict[str, Any], new: dict[str, Any]) -> dict[str, list[Any]]:
    old_tools = {tool["name"]: tool for tool in old["tools"]}
    new_tools = {tool["name"]: tool for tool in new["tools"]}
    changed = {}
    for path, before, after in changes(old_tools, new_tools):
        is_tool = "." not in path  # A whole tool was added or removed.
        changed[path] = [_shown(before, is_tool), _shown(after, is_tool)]
    return changed


def _shown(value: Any, is_tool: bool = False) -> str | None:
    if value is ABSENT:
        return None
    if is_tool:
        return f"a {value['kind']} tool"
    return value if isinstance(value, str) else jsontext.dumps(value)
