"""Whether two calls are the same call: by tool and validated arguments, so 10 is 10.00 and defaults are filled in."""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from loops.core.arguments import ArgumentError, parse_arguments
from loops.core.sameness import same_values
from loops.tools.agent import Agent
from loops.tools.received import as_received
from loops.tools.screening import screen
from loops.tools.signature import Arguments
from loops.tools.tool import WriteTool


@dataclass(frozen=True, eq=False)
class Comparable:
    tool: str
    values: dict[str, Any]  # The arguments, less those that the tool lists as `free_text`.
    is_valid: bool

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Comparable) and self.tool == other.tool and same_values(self.values, other.values)


def comparable(agent: Agent, name: str, text: str | None) -> Comparable:
    """Prepare a call for comparing. Arguments that this agent would refuse are compared as they were written."""
    screened = screen(agent, name, text)
    tool = agent.tools.get(name)
    values: dict[str, Any] = {"": text}
    if isinstance(screened, Arguments):
        values = as_received(screened.keywords)
    else:
        with suppress(ArgumentError):
            values = parse_arguments(text or "{}")
    free = tool.free_text if isinstance(tool, WriteTool) else frozenset()
    compared = {key: value for key, value in values.items() if key not in free}
    return Comparable(name, compared, isinstance(screened, Arguments))
