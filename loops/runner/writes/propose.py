"""Turn a batch's valid write proposals into operations, all in one commit."""

from collections.abc import Sequence

from loops.core import results
from loops.core.results import Result
from loops.core.vocabulary import Code
from loops.models import Operation, Proposal, ToolResult
from loops.runner.invoke import Crashed, Declined, TimedOut, in_seconds
from loops.runner.run import BaseRun
from loops.runner.writes import hooks, operations
from loops.runner.writes.hooks import Assessment
from loops.tools.tool import WriteTool


def propose(run: BaseRun, proposals: Sequence[Proposal]) -> None:
    if run.task.is_fork:
        raise RuntimeError("A fork's writes are simulated, and never become operations.")
    assessed: list[tuple[Operation, Assessment]] = []
    for proposal in proposals:
        run.stop_if_out_of_time()
        if isinstance(outcome := _assess(run, proposal), Result):
            run.unsaved.append(ToolResult.of(proposal, outcome))
        else:
            assessed.append(outcome)
    with run.progress():
        run.store_results()  # A refused write takes approval by policy from those after it.
        operations.propose(assessed)


def _assess(run: BaseRun, proposal: Proposal) -> tuple[Operation, Assessment] | Result:
    tool, arguments = run.agent.tools.get(proposal.tool), run.screen(proposal)
    if not isinstance(tool, WriteTool):
        return results.stale_tool()
    if isinstance(arguments, Result):
        return arguments
    operation = Operation(
        task=run.task,
        proposal=proposal,
        team=run.task.team,
        on_behalf_of=run.task.on_behalf_of,
        tool=tool.name,
        tool_version=tool.version,
        fingerprint=tool.fingerprint,
        self_approval=tool.self_approval,
        timeout=tool.timeout,
        by_caller=tool.by_caller,
    )
    match hooks.assess(tool, operation, arguments):
        case Assessment() as assessment:
            operation.expires_at = in_seconds(tool.expires)
            return operation, assessment
        case Declined(code, message):
            return results.refusal(code, message)
        case Crashed(trace):
            return results.refusal(Code.TOOL_ERROR, "The check before approval failed with an internal error.", trace)
        case TimedOut():
            return results.refusal(Code.TIMEOUT, "The check before approval did not answer in time.")
