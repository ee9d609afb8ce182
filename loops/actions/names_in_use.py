"""The teams and groups that mean something. Any name can be given to an account, and a mistyped one grants nothing."""

import re
from collections.abc import Collection, Iterable, Iterator
from contextlib import suppress
from difflib import get_close_matches
from typing import NamedTuple

from loops.core.checks import NAME
from loops.models import Operation, Task
from loops.policy.quorum import load_needs
from loops.runner import agent_registry
from loops.tools.registry import AgentsError

_LATEST = 1000  # How many tasks and writes are looked at.
_APPROVERS = re.compile(r"\bApprovers\(((?:[^()]|\([^()]*\))*)\)")
# A quoted name that is an argument, or an item of one. That leaves out a key, as in `LIMITS["refund"]`.
_QUOTED = re.compile(rf"""(?<!\w\[)(?<!\w\()["']({NAME.pattern})["']""")


class InUse(NamedTuple):
    teams: list[str]
    groups: list[str]

    def doubts(self, teams: Iterable[str], groups: Iterable[str]) -> list[str]:
        """Warn of each of these names that nothing uses. It is no refusal, since its agent may be yet to come."""
        return [
            *_doubts("No agent has the team", teams, self.teams),
            *_doubts("No rule is known to ask for the group", groups, self.groups),
        ]


def find() -> InUse:
    """Find the names in the agents file, and in recent work, since a hook may work a group's name out as it runs."""
    teams = set(Task.objects.order_by("-created_at").values_list("team", flat=True)[:_LATEST])
    asked = set(Operation.objects.order_by("-pk").values_list("needs", flat=True)[:_LATEST]) - {""}
    groups = {name for text in asked for need in load_needs(text) for name in (*need.groups, *need.escalate_to)}
    with suppress(AgentsError):  # Accounts can be managed while the agents file is faulty.
        teams |= {agent.team or "" for agent in agent_registry.agents().values()}
        for hook in agent_registry.rules().hooks.values():
            groups.update(name for arguments in _APPROVERS.findall(hook) for name in _QUOTED.findall(arguments))
    return InUse(sorted(teams - {""}), sorted(groups))


def _doubts(opening: str, given: Iterable[str], in_use: Collection[str]) -> Iterator[str]:
    by_lower_case = {name.lower(): name for name in in_use}
    for name in given:
        if name not in in_use:
            alike = get_close_matches(name.lower(), by_lower_case, n=1, cutoff=0.75)
            guess = f" Did you mean “{by_lower_case[alike[0]]}”?" if alike else ""
            yield f"{opening} “{name}”, so it may grant nothing.{guess}"
