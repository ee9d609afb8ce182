"""The agents that this process serves."""

from functools import cache

from django.conf import settings

from loops.tools.agent import Agent, AnyAgent
from loops.tools.registry import load_agents


@cache
def agents() -> dict[str, AnyAgent]:
    """Raises AgentsError."""
    return load_agents(settings.AGENTS) if settings.AGENTS else {}


def model_agents() -> dict[str, Agent]:
    """Those whose loop runs here. An external agent has no model."""
    return {name: agent for name, agent in agents().items() if isinstance(agent, Agent)}
