"""What `countersign check` says of the agents file."""

import os
from typing import Any

from django.conf import settings
from django.core import checks

from loops.providers import Model
from loops.runner import agent_registry
from loops.tools.registry import AgentsError, missing_hooks, missing_key, missing_subjects


def check_agents(**_: Any) -> list[checks.CheckMessage]:
    if not settings.AGENTS:
        return [checks.Info("COUNTERSIGN_AGENTS is not set, so no agents were checked.", id="agents.I001")]
    try:
        agents = agent_registry.agents().values()
    except AgentsError as error:
        return [checks.Error(str(error), obj="agents", id="agents.E001")]
    keys = filter(None, map(missing_key, agents))
    models = {name: agent.model for name, agent in agent_registry.model_agents().items()}
    headers = filter(None, (_missing_header(name, model) for name, model in models.items()))
    profiles = filter(None, (_wrong_profile(name, model) for name, model in models.items()))
    searches = filter(None, (_ignored_search(name, model) for name, model in models.items()))
    hooks = dict.fromkeys(problem for agent in agents for problem in missing_hooks(agent))
    subjects = dict.fromkeys(problem for agent in agents for problem in missing_subjects(agent))
    tools = [tool for agent in agents for tool in agent.tools.values()]
    down = dict.fromkeys(f"tool {tool.name!r} is unavailable. {why}" for tool in tools if (why := tool.unavailable))
    return [
        *(checks.Error(problem, obj=settings.AGENTS, id="agents.E002") for problem in (*keys, *headers)),
        *(checks.Warning(problem, obj=settings.AGENTS, id="agents.W001") for problem in hooks),
        *(checks.Warning(problem, obj=settings.AGENTS, id="agents.W002") for problem in profiles),
        *(checks.Warning(problem, obj=settings.AGENTS, id="agents.W005") for problem in subjects),
        *(checks.Warning(problem, obj=settings.AGENTS, id="agents.W010") for problem in searches),
        *(checks.Warning(problem, obj=settings.AGENTS, id="agents.W011") for problem in down),
    ]


def _missing_header(agent: str, model: Model) -> str | None:
    unset = [variable for variable in (model.headers_env or {}).values() if not os.environ.get(variable, "").strip()]
    return f"agent {agent!r} needs a header in {unset[0]}, which is not set" if unset else None


def _wrong_profile(agent: str, model: Model) -> str | None:
    likelier = model.likelier_profile
    if not likelier:
        return None
    return f"agent {agent!r} asks {model.name!r} in DeepSeek's dialect, which is the default: add profile={likelier!r}"


def _ignored_search(agent: str, model: Model) -> str | None:
    if not model.web_search or model.api != "responses":
        return None
    return (
        f"agent {agent!r} asks for web_search over DeepSeek's Responses API, which ignores it: "
        "use api='messages' and base_url='https://api.deepseek.com/anthropic/v1'"
    )
