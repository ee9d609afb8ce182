"""Tell which "user" turns of a proxied request are nothing that the customer has just said.

A recording keeps them all, since it shows what the model was sent. But a new message takes back the approvals of a
gate session of the same name, and neither a request for a title nor a summary should do that.
"""

from loops import conversation
from loops.core import histories
from loops.core.histories import Aside, Setting, Turn
from loops.ingest.proxy.bodies import Request
from loops.ingest.proxy.matching import Match
from loops.models import Task
from loops.tools.agent import ExternalAgent


def mark(request: Request, match: Match, task: Task, agent: ExternalAgent) -> None:
    """Mark the turns that were sent again, or all of them in a side request, such as one for a title.

    Call it before the request's turns are added to its named recording.
    """
    setting, stored = _setting_of(request), task.recording.main_setting
    main = Setting(*stored.split(":")) if stored else setting
    if match.is_rewritten or setting != main:
        spoken = [turn for turn in request.turns if turn.role in ("user", "assistant") and turn.words.strip()]
        known = [each.turn for each in conversation.recorded_turns(task)]
        comparison = histories.compare(
            known, [Turn(turn.role == "user", turn.words) for turn in spoken], may_be_old=True
        )
        goes_on = comparison.last_shared is not None or bool(request.previous_id or request.conversation_id)
        reaches_a_write = _reaches_a_write(request, agent)
        if histories.is_side_request(setting, main, shares_a_turn=goes_on, reaches_a_write=reaches_a_write):
            for turn in spoken:
                turn.messages[0].aside_as = Aside.SIDE_REQUEST
            return
        if match.is_rewritten:
            new = set(comparison.new)
            old = [turn for position, turn in enumerate(spoken) if position not in new]
            for turn in [*old, *(request.turns[position] for position in match.inserted)]:
                turn.messages[0].aside_as = Aside.RESENT
    task.recording.main_setting = ":".join(setting)


def _setting_of(request: Request) -> Setting:
    """Digests of the request's instructions and tools, by which a side request is told from the main conversation."""
    beside = request.transcript.request
    among_messages = [turn.text for turn in request.turns if turn.role == "system"]
    return histories.setting_of("".join([beside.instructions, *among_messages]), beside.tools or ())


def _reaches_a_write(request: Request, agent: ExternalAgent) -> bool:
    """Whether it offers one of the agent's writes, or has called one."""
    names = {*(request.transcript.request.tools or ()), *(call.tool for call in request.transcript.calls)}
    writes = [tool.name for tool in agent.tools.values() if tool.kind == "write"]
    return any(conversation.tool_meant_by(name, writes) for name in names)
