"""What the debugging pages share."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from loops import masks
from loops.actions import access
from loops.actions.errors import Invalid
from loops.models import Actor, Task
from loops.tools.agent import Agent

EXCERPT_LENGTH = 4000


@masks.showing()
def about(task: Task) -> dict[str, Any]:
    """Return the context for the header of a page about one task."""
    return {"task": task, "title": task.title or task.pk}


def agents_by_fit(actor: Actor, task: Task) -> list[Agent]:
    """The task's own agent first, then those that have the most of the tools that it calls."""
    called = set(task.proposals.values_list("tool", flat=True).distinct())
    agents = access.model_agents_for(actor.account).values()
    return sorted(agents, key=lambda agent: (not is_own(agent, task), -len(called & agent.tools.keys())))


def best_agent(actor: Actor, task: Task) -> Agent | None:
    agents = agents_by_fit(actor, task)
    return agents[0] if agents else None


def no_agent_page(request: HttpRequest, actor: Actor, task: Task) -> HttpResponse:
    """Render the page that says that no agent with a model is served, and lists those that run elsewhere."""
    return render(
        request, "debug/no_agent.html", about(task) | {"outside_agents": list(access.agents_for(actor.account))}
    )


def is_own(agent: Agent, task: Task) -> bool:
    return agent.name == task.agent and not task.ran_elsewhere


def whole_number(request: HttpRequest, name: str) -> int | None:
    text = request.GET.get(name, "")
    if text and not (text.isascii() and text.isdecimal() and len(text) < 16):
        raise Invalid(f"In the address, {name} must be a whole number.")
    return int(text) if text else None


def pager(start: int, size: int, total: int) -> dict[str, int | None]:
    """Return the context for debug/pager.html."""
    return {"previous": max(start - size, 0) if start else None, "next": start + size if start + size < total else None}


def excerpt(text: str, length: int = EXCERPT_LENGTH) -> str:
    return text if len(text) <= length else f"{text[:length]}… ({len(text) - length:,} more characters)"
