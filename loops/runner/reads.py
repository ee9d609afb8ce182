"""Run the reads that come before the next write, side by side."""

import copy
import logging
import time
from collections import deque
from collections.abc import Sequence
from concurrent import futures
from dataclasses import dataclass
from itertools import takewhile
from typing import Any

from loops.core import results
from loops.core.results import Result
from loops.core.vocabulary import Code
from loops.models import Proposal, ToolResult
from loops.models.db import release_connection
from loops.models.transcript import result_of
from loops.runner import hung, invoke
from loops.runner.invoke import Crashed, Declined, Ending, Returned, TimedOut
from loops.runner.run import BaseRun
from loops.tools.signature import Arguments
from loops.tools.tool import ReadTool

log = logging.getLogger(__name__)
_GLANCE_SECONDS = 0.1  # A read that takes longer is slow, and its finished siblings are stored without it.


@dataclass
class _Read:
    proposal: Proposal
    tool: ReadTool
    arguments: Arguments
    tries: int = 0
    began: float = 0
    until: float = 0


def next_reads(batch: Sequence[Proposal]) -> list[Proposal]:
    unanswered = (proposal for proposal in batch if result_of(proposal) is None)
    return list(takewhile(lambda proposal: proposal.kind == "read", unanswered))


def first_wave(run: BaseRun, batch: Sequence[Proposal]) -> int:
    """These are counted in their round's own commit, before they are entered, so that a crash cannot hide them."""
    return min(len(next_reads(batch)), run.agent.budget.parallel)


def run_reads(run: BaseRun, proposals: Sequence[Proposal], counted: int = 0) -> None:
    """`counted` of them are among the task's executions already. The last results are left to the next commit."""
    waiting = deque(read for proposal in proposals if (read := _prepare(run, proposal)))
    running: dict[futures.Future[Ending], _Read] = {}
    while waiting or running:
        if not running:
            run.stop_if_out_of_time()
        room = min(len(waiting), run.agent.budget.parallel - len(running)) if run.seconds_left > 0 else 0
        if room > counted:
            run.save(executions=room - counted)  # Which also finds out whether the task was cancelled.
        counted = 0
        for read in [waiting.popleft() for _ in range(room)]:
            running[_enter(run, read)] = read
        soonest = min((read.until for read in running.values()), default=0) - time.monotonic()
        done, _ = futures.wait(running, max(min(soonest, _GLANCE_SECONDS), 0), futures.FIRST_COMPLETED)
        under_way = len(running)
        for future, read in list(running.items()):
            if future.done() or read.until <= time.monotonic():
                del running[future]
                if not _conclude(run, read, invoke.wait_for(future, 0)):
                    waiting.appendleft(read)
        if not done:
            run.yield_if_interrupted()
            if run.unsaved and running:
                run.save()
                release_connection()
            if len(running) == under_way:  # Otherwise one ran out of time, and another may take its place.
                _sleep(run, running)


def _sleep(run: BaseRun, running: dict[futures.Future[Ending], _Read]) -> None:
    """Until a read ends or runs out of time, or the run is interrupted."""
    seconds = min(read.until for read in running.values()) - time.monotonic()
    awaited: list[futures.Future[Any]] = [*running, run.lease.interruption]
    futures.wait(awaited, max(seconds, 0), futures.FIRST_COMPLETED)


def _prepare(run: BaseRun, proposal: Proposal) -> _Read | None:
    tool, screened = run.agent.tools.get(proposal.tool), run.screen(proposal)
    if not isinstance(tool, ReadTool):
        screened = results.stale_tool()
    elif isinstance(screened, Arguments):
        return _Read(proposal, tool, screened)
    run.unsaved.append(ToolResult.of(proposal, screened))
    return None


def _enter(run: BaseRun, read: _Read) -> futures.Future[Ending]:
    seconds = min(read.tool.timeout, run.seconds_left)
    if not read.tries:
        read.began = time.monotonic()
    read.tries, read.until = read.tries + 1, time.monotonic() + seconds
    if problem := hung.problem(read.tool.name):
        refused: futures.Future[Ending] = futures.Future()
        refused.set_result(Declined(Code.TIMEOUT, problem))
        return refused
    context = invoke.context_for(run.task, invoke.in_seconds(seconds))
    keywords = copy.deepcopy(read.arguments.keywords) if read.tool.retries else read.arguments.keywords
    call = invoke.start(lambda: read.tool.enter(context, keywords))
    hung.watch(read.tool.name, call, seconds)
    return call


def _conclude(run: BaseRun, read: _Read, ending: Ending) -> bool:
    """False if the read is to be tried again."""
    if isinstance(ending, Crashed | TimedOut) and read.tries <= read.tool.retries and run.seconds_left > 0:
        return False
    result, seconds = _result(ending, run.agent.budget.result_bytes), time.monotonic() - read.began
    run.unsaved.append(ToolResult.of(read.proposal, result, seconds=seconds))
    log.info("task=%s tool=%s outcome=%s seconds=%.3f", run.task.pk, read.tool.name, result.outcome, seconds)
    return True


def _result(ending: Ending, limit: int) -> Result:
    match ending:
        case Returned(value):
            return results.of_read(value, limit)
        case Declined(code, message):
            return results.failure(code, message)
        case Crashed(trace):
            return results.failure(Code.TOOL_ERROR, "The tool failed with an internal error.", trace)
        case TimedOut():
            return results.failure(Code.TIMEOUT, "The tool did not answer in time.")
