"""Judge a completion, and commit it with its calls before any of them runs."""

from typing import Any

from loops.core import jsontext
from loops.core.budget import Stop
from loops.core.completion import Completion
from loops.core.judge import judge
from loops.core.results import Result
from loops.core.vocabulary import Outcome, StopReason
from loops.models import Attempt, Proposal, Round, Source, Task, ToolResult
from loops.models.plain_sql import insert
from loops.models.transcript import describe_call, rounds_of
from loops.providers import wire_id
from loops.runner import invoke, messages, reads, tasks
from loops.runner.loop import forks
from loops.runner.loop.copies import load_history
from loops.runner.loop.history import History
from loops.runner.run import Released, Run

VERIFY_SECONDS = 30


def record(run: Run, history: History, completion: Completion, attempt: Attempt, spent: dict[str, Any]) -> Round:
    """Judge the model's reply, and store it as a round.

    Return the round if its calls were accepted, or if it is an answer and a user's message waits behind it. Any other
    verdict ends the task, and raises `Released`.
    """
    task = run.task
    trace = ""
    requests = task.turn_requests + 1
    why = judge(completion, history.usage(requests=requests, calls=task.turn_calls, tokens=task.tokens, cost=task.cost))
    if why and why.reason == StopReason.FINAL_ANSWER and run.agent.verify:
        rejection = _rejection_of(run, completion.text or "")
        if rejection:
            why, trace = rejection
    round_ = _round(run, completion, why)
    round_.reasoning_scope = history.conversation.reasoning_scope
    decided: list[ToolResult] = []
    accepted = entering = 0
    if why is None:
        decided = _screen_calls(run, history, round_)
        accepted = len(round_.proposed)
        entering = reads.first_wave(run, round_.proposed)
    with run.progress(
        entering,
        durable=True,
        requests=round_.number,
        turn_requests=requests,
        calls=task.calls + accepted,
        turn_calls=task.turn_calls + accepted,
        failures=0,
        crashes=0,
        **spent,
    ):
        insert([attempt, round_, *round_.proposed])
        task.note_sensitive(
            (proposal.arguments for proposal in round_.proposed), run.agent.sensitive, said=[round_.text]
        )
        run.unsaved += decided
        ended = why is not None and _end(task, why, trace)
    if ended:
        raise Released
    return round_


def _end(task: Task, why: Stop, trace: str) -> bool:
    """End the task and return True, unless it has answered and a user's next message already waits."""
    if why.reason == StopReason.FINAL_ANSWER and task.has_waiting_messages:
        if messages.user_waits(task):
            return False
        messages.deliver(task)  # What staff said asks no model.
    tasks.stop(task, why, trace=trace)
    return True


def _round(run: Run, completion: Completion, why: Stop | None) -> Round:
    round_ = Round(
        task=run.task,
        number=run.task.requests + 1,
        setup_id=run.task.setup_id,
        finish_reason=completion.finish_reason,
        text=completion.text,
        reasoning=completion.reasoning,
        message=completion.message,
        provider_calls=jsontext.dumps(completion.provider_calls) if completion.provider_calls else "",
        stop_reason=why.reason if why else "",
        detail=why.detail if why else "",
    )
    round_.proposed = []
    for position, call in enumerate(completion.calls):
        tool = run.agent.tools.get(call.name or "")
        proposal = Proposal(
            task=run.task,
            round=round_,
            position=position,
            call_id=call.call_id,
            tool=call.name or "",
            arguments=call.arguments,
            kind=tool.kind if tool else "",
        )
        round_.proposed.append(proposal)
    return round_


def _screen_calls(run: Run, history: History, round_: Round) -> list[ToolResult]:
    """Give each call its id on the wire, and return the results of those that will not run."""
    decided = []
    run.screened = {}
    stand_ins = forks.StandIns(run.task, run.agent)
    for proposal in round_.proposed:
        sent_as = wire_id(run.agent.model, proposal.call_id, history.wire_ids)
        history.wire_ids.add(sent_as)
        proposal.alias = "" if sent_as == proposal.call_id else sent_as
        if earlier := history.stored_result(proposal.call_id):
            same = Result(Outcome(earlier.outcome), earlier.text, earlier.code)
            decided.append(ToolResult.of(proposal, same, source=Source.REPLAYED))
            continue
        screened = run.screen(proposal)
        if isinstance(screened, Result):
            decided.append(ToolResult.of(proposal, screened))
            continue
        stand_in = stand_ins.result_for(proposal) if run.task.is_fork else None
        if stand_in:
            decided.append(stand_in)
        else:
            run.screened[proposal.position] = screened
    return decided


def _rejection_of(run: Run, answer: str) -> tuple[Stop, str] | None:
    """Run the agent's verify function. Unless it passes the answer, return the stop and any traceback.

    An answer that could not be checked is not presented either, whatever went wrong with the check.
    """
    verify = run.agent.verify
    assert verify
    accepted = [round_ for round_ in rounds_of(load_history(run.task)) if round_.is_accepted]
    calls = [describe_call(proposal) for round_ in accepted for proposal in round_.proposed]
    match invoke.call(lambda: verify(calls, answer), VERIFY_SECONDS, f"{run.agent.name}.verify"):
        case invoke.Declined(code, message):
            return Stop(StopReason.ANSWER_REJECTED, f"{code}: {message}"), ""
        case invoke.Crashed(trace):
            return Stop(StopReason.ANSWER_REJECTED, "The agent's verify function raised an error."), trace
        case invoke.TimedOut():
            return Stop(StopReason.ANSWER_REJECTED, f"The agent's verify function took over {VERIFY_SECONDS} s."), ""
    return None
