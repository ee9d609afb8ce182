"""The Agents page: what each agent may do, and how the policy that governs its writes stands."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.pages.agents import connect_lines, policy_status
from console.pages.guard import page
from loops.actions import access
from loops.models import Actor, AllowanceTotal, Right
from loops.policy.allowances import window_in_words
from loops.runner import agent_registry
from loops.tools.agent import AnyAgent, ExternalAgent
from loops.tools.tool import ReadTool, Tool, WriteTool


@dataclass(frozen=True)
class ToolRow:
    tool: Tool[..., Any]
    options: list[str]
    hook: str  # The source of its approvals hook, as this process has it.


@page()
def agents(request: HttpRequest, actor: Actor) -> HttpResponse:
    """Show the agents.

    An admin may read no task, but manages the groups, and so is also told of requests that nobody could approve.
    """
    account = actor.account
    is_admin = account.may(Right.MANAGE)
    sees_all = account.may(Right.AUDIT)
    if not is_admin:
        access.require(actor, Right.READ)
    visible = agent_registry.agents() if sees_all else access.agents_for(account)
    shown = {
        "agents": [_card(agent) for agent in visible.values()],
        "new_agent_lines": connect_lines.lines_for_a_new_agent(),
        "groups": list(policy_status.members_by_group().items()),
        "allowances": list(policy_status.allowance_use(AllowanceTotal.objects.filter(account.visibility()))),
        "most_keys": policy_status.MOST_KEYS,
        "stuck": [s for s in policy_status.out_of_reach() if is_admin or sees_all or account.works_for(s.team)],
    }
    return render(request, "agents/index.html", shown)


def _card(agent: AnyAgent) -> tuple[AnyAgent, list[ToolRow], list[connect_lines.Lines]]:
    lines = connect_lines.lines_for(agent) if isinstance(agent, ExternalAgent) else []
    return agent, [_row(agent.name, tool) for tool in agent.tools.values()], lines


def _row(agent_name: str, tool: Tool[..., Any]) -> ToolRow:
    return ToolRow(tool, list(_options(tool)), agent_registry.rules().hooks.get((agent_name, tool.name), ""))


def _options(tool: Tool[..., Any]) -> Iterator[str]:
    if isinstance(tool, WriteTool):
        yield "its approvals hook says who approves" if "approvals" in tool.hooks else "one approval"
        if not tool.self_approval:
            yield "not by whoever asked"
        if tool.subject:
            yield f"one at a time for each {tool.subject}"
        yield f"{_length(tool.expires)} to decide"
        yield "checks unknown outcomes" if "reconcile" in tool.hooks else "a person settles unknown outcomes"
        if tool.by_caller:
            yield "runs in the caller"
    if isinstance(tool, ReadTool) and tool.retries:
        yield f"retries {tool.retries}"
    yield f"{_length(tool.timeout)} to answer"
    if tool.sensitive:
        yield f"hides {', '.join(sorted(tool.sensitive))}"
    if tool.version != "1":
        yield f"version {tool.version}"


def _length(seconds: float) -> str:
    words = window_in_words(seconds)
    return words if words[0].isdigit() else f"1 {words}"
