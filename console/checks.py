"""What `countersign check` says of the agents file."""

from typing import Any

from django.conf import settings
from django.core import checks

from loops.runner import agent_registry
from loops.tools.registry import AgentsError, missing_hooks, missing_key


def check_agents(**_: Any) -> list[checks.CheckMessage]:
    if not settings.AGENTS:
        return [checks.Info("COUNTERSIGN_AGENTS is not set, so no agents were checked.", id="agents.I001")]
    try:
        agents = agent_registry.agents().values()
    except AgentsError as error:
        return [checks.Error(str(error), obj="agents", id="agents.E001")]
    keys = filter(None, map(missing_key, agents))
    hooks = dict.fromkeys(problem for agent in agents for problem in missing_hooks(agent))
    return [
        *(checks.Error(problem, obj=settings.AGENTS, id="agents.E002") for problem in keys),
        *(checks.Warning(problem, obj=settings.AGENTS, id="agents.W001") for problem in hooks),
    ]
