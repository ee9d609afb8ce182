"""Run the reads that come before the next write, side by side.

Each read is counted in a commit before its tool is entered, so a crash cannot hide that it ran. Results are gathered in
`run.unsaved` and stored together, unless a slow read would keep the finished ones from being seen.
"""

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
    """Return the unanswered reads that come before the first other unanswered call."""
    unanswered = (proposal for proposal in batch if result_of(proposal) is None)
    return list(takewhile(lambda proposal: proposal.kind == "read", unanswered))


def first_wave(run: BaseRun, batch: Sequence[Proposal]) -> int:
    """Return how many reads start at once. They are counted in their round's own commit, which saves one."""
    return min(len(next_reads(batch)), run.agent.budget.parallel)


def run_reads(run: BaseRun, proposals: Sequence[Proposal], counted: int = 0) -> None:
    """Run these reads until each has a result. The last results are left in `run.unsaved`, for the next commit.

    `counted` of the reads are among the task's executions already.
    """
    waiting: deque[_Read] = deque()
    for proposal in proposals:
        if read := _prepare(run, proposal):
            waiting.append(read)
    running: dict[futures.Future[Ending], _Read] = {}
    while waiting or running:
        if not running:
            run.stop_if_out_of_time()
        room = min(len(waiting), run.agent.budget.parallel - len(running)) if run.seconds_left > 0 else 0
        if room > counted:
            run.save(executions=room - counted)  # This also finds out whether the task was cancelled.
        counted = 0
        for _ in range(room):
            read = waiting.popleft()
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
    """Sleep until a read ends or runs out of time, or the run is interrupted."""
    seconds = min(read.until for read in running.values()) - time.monotonic()
    awaited: list[futures.Future[Any]] = [*running, run.lease.interruption]
    futures.wait(awaited, max(seconds, 0), futures.FIRST_COMPLETED)


def _prepare(run: BaseRun, proposal: Proposal) -> _Read | None:
    """Return the read, ready to be entered. One that cannot run is given its refusal instead."""
    tool = run.agent.tools.get(proposal.tool)
    screened = run.screen(proposal)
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
    read.tries += 1
    read.until = time.monotonic() + seconds
    if problem := hung.problem(read.tool.name):
        refused: futures.Future[Ending] = futures.Future()
        refused.set_result(Declined(Code.TIMEOUT, problem))
        return refused
    context = invoke.context_for(run.task, invoke.in_seconds(seconds))
    keywords = read.arguments.keywords
    if read.tool.retries:  # A try that changes its arguments must not change those of the next.
        keywords = copy.deepcopy(keywords)
    call = invoke.start(lambda: read.tool.enter(context, keywords))
    hung.watch(read.tool.name, call, seconds)
    return call


def _conclude(run: BaseRun, read: _Read, ending: Ending) -> bool:
    """Give the read its result and return True, or return False if it is to be tried again."""
    if isinstance(ending, Crashed | TimedOut) and read.tries <= read.tool.retries and run.seconds_left > 0:
        return False
    result = _result(ending, run.agent.budget.result_bytes)
    seconds = time.monotonic() - read.began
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
