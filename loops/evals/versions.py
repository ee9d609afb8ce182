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
    parts = [{name: value[name] for name in ("model", "budget")} for value in (old, new)]
    # A setting that one release did not have yet is no change of the agent's.
    settings = {
        path: ["(not shown)", "(changed)"] if path.split(".")[1] in _UNSHOWN else [_shown(before), _shown(after)]
        for path, before, after in changes(*parts)
        if path.count(".") > 1 or ABSENT not in (before, after)
    }
    tools = changes(*({tool["name"]: tool for tool in value["tools"]} for value in (old, new)))
    listed = {path: [_shown(value, is_tool="." not in path) for value in pair] for path, *pair in tools}
    return Changed(changes_in_wording(old["system"], new["system"]), settings, listed)


def _shown(value: Any, is_tool: bool = False) -> str | None:
    if value is ABSENT:
        return None
    return f"a {value['kind']} tool" if is_tool else value if isinstance(value, str) else jsontext.dumps(value)
