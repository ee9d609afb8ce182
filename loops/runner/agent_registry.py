"""The agents that this process serves, and the rules that they stand for."""

from functools import cache, lru_cache
from typing import NamedTuple

from django.conf import settings

from loops.audit import rules as history
from loops.audit.chain import sha256
from loops.tools import rulebook
from loops.tools.agent import Agent, AnyAgent
from loops.tools.registry import file_digest, load_agents


class Rules(NamedTuple):
    text: str
    digest: str
    hooks: dict[tuple[str, str], str]  # Each write's approvals hook as text, by agent and tool.


@cache
def agents() -> dict[str, AnyAgent]:
    """Return the agents by name. The first call loads their file, and raises AgentsError if it is faulty."""
    return load_agents(settings.AGENTS) if settings.AGENTS else {}


def model_agents() -> dict[str, Agent]:
    """Return the agents whose loop runs here. An external agent has no model."""
    return {name: agent for name, agent in agents().items() if isinstance(agent, Agent)}


def rules() -> Rules:
    return _rules_of(tuple(agents().values()))


def record_rules() -> None:
    """Put the present rules in the audit log. A process that judges writes calls this before it judges any."""
    history.record(rules().text)


@lru_cache(maxsize=1)  # The rules are read once: a file that is edited later does not change what this process does.
def _rules_of(served: tuple[AnyAgent, ...]) -> Rules:
    hooks = rulebook.describe_hooks(served)
    text = rulebook.describe(served, hooks, file_digest(settings.AGENTS) if settings.AGENTS else "")
    return Rules(text, sha256(text), hooks)
