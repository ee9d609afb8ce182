"""Download a task as a request or as a test."""

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.utils.http import content_disposition_header

from console.pages.debug.common import about, agents_by_fit, is_own, no_agent_page
from console.pages.guard import page
from loops.actions import exports, forks
from loops.models import Actor, Right


@page(Right.DEBUG)
def export_request(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    return _download(exports.request_text(actor, task_id), f"{task_id}.json", "application/json")


@page(Right.DEBUG)
def export_test(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    task = forks.find_material(actor, task_id)
    agents = agents_by_fit(actor, task)
    name = request.GET.get("agent") or next((agent.name for agent in agents if is_own(agent, task)), None)
    if name is None and not agents:
        return no_agent_page(request, actor, task)
    if name is None:
        return render(request, "debug/export_test.html", about(task) | {"agents": agents})
    return _download(exports.pytest_source(actor, task_id, name), f"test_{task_id}.py", "text/x-python; charset=utf-8")


def _download(text: str, name: str, content_type: str) -> HttpResponse:
    disposition = content_disposition_header(True, name) or ""
    return HttpResponse(text, content_type=content_type, headers={"Content-Disposition": disposition})
