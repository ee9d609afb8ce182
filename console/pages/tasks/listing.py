"""The task list."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.pages.agents.connect_lines import lines_for_a_new_agent
from console.pages.guard import is_htmx, page
from console.pages.tasks.filters import STATUSES, TaskFilters
from console.pages.tasks.summaries import summaries_of
from loops.actions import access
from loops.core.vocabulary import Code
from loops.models import Actor, Right, Task
from loops.transcripts.causes import RULES

PAGE_SIZE = 50
_UNSHOWN = ("context", "detail", "trace", "draft", "url")


@page(Right.READ)
def tasks(request: HttpRequest, actor: Actor) -> HttpResponse:
    filters = TaskFilters(request.GET)
    visible = Task.objects.visible_to(actor.account).select_related("requester").defer(*_UNSHOWN)
    found = filters.newest(visible, PAGE_SIZE + 1) if filters.is_valid() else []
    shown = {
        "filters": filters,
        "new_agent_lines": lines_for_a_new_agent,  # The template calls it, if there is no task yet.
        "tasks": summaries_of(found[:PAGE_SIZE]),
        "older": found[PAGE_SIZE - 1].pk if len(found) > PAGE_SIZE else None,
    }
    if is_htmx(request):
        return render(request, "tasks/_list.html", shown)
    agents = access.agents_for(actor.account)
    tools = sorted({name for agent in agents.values() for name in agent.tools})
    shown |= {
        "statuses": STATUSES,
        "suggestions": {"agents": agents, "tools": tools, "codes": list(Code), "rules": RULES},
    }
    return render(request, "tasks/list.html", shown, status=200 if filters.is_valid() else 400)
