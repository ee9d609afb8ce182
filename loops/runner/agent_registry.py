"""The agents that this process serves."""

from functools import cache

from django.conf import settings

from loops.tools.agent import Agent
from loops.tools.registry import load_agents


@cache
def agents() -> dict[str, Agent]:
    """Raises AgentsError."""
    return load_agents(settings.AGENTS) if settings.AGENTS else {}
