"""Show each decision on a task that would be different today."""

from typing import Any

from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.pages.debug.common import about, agents_by_fit, excerpt, no_agent_page
from console.pages.guard import page
from loops import masks
from loops.actions import access, forks
from loops.core.masking import Mask
from loops.models import Actor, Right
from loops.replay import rejudge
from loops.replay.rejudge import ReplayedRound, Ruling
from loops.replay.sendable import main_conversation

_SHOWN = 200


@page(Right.DEBUG)
def replay(request: HttpRequest, actor: Actor, task_id: str) -> HttpResponse:
    task = forks.find_material(actor, task_id)
    agents = agents_by_fit(actor, task)
    if not agents:
        return no_agent_page(request, actor, task)
    agent = access.find_agent(actor, request.GET.get("agent") or agents[0].name)
    rounds = rejudge.replay(task, main_conversation(task), agent)
    mask = masks.mask_of(task)
    changes = [change for each in rounds for change in _changes(each, mask)]
    judged = [each for each in rounds if each.now]
    shown = {
        "agents": agents,
        "agent": agent,
        "changes": changes[:_SHOWN],
        "changed": len(changes),
        "rounds": len(judged),
        "calls": sum(len(each.calls) for each in judged),
        "unreached": len(rounds) - len(judged),
    }
    return render(request, "debug/replay.html", about(task) | shown)


def _changes(each: ReplayedRound, mask: Mask) -> list[dict[str, Any]]:
    number = each.round.number
    changes = [
        {
            "round": number,
            "tool": call.proposal.tool,
            "arguments": excerpt(call.proposal.arguments or ""),
            "rulings": [_shown(call.then, mask), _shown(call.now, mask)],
        }
        for call in each.changed_calls
    ]
    if each.now and each.differs:
        changes.insert(0, {"round": number, "rulings": [_shown(each.then, mask), _shown(each.now, mask)]})
    return changes


def _shown(ruling: Ruling, mask: Mask) -> dict[str, str]:
    tone = "good" if ruling.word in ("", "final_answer") else "bad"
    return {"word": ruling.word or "valid", "tone": tone, "kind": ruling.kind, "detail": mask.text(ruling.detail)}
