"""What is stored. Read these anywhere; write them only through `loops.actions` and `loops.runner`."""

from loops.models.accounts import Account, Actor, Right, Token
from loops.models.operations import Decision, Operation, Revision, Verdict
from loops.models.system import TeamUsage, WorkerSign, WriteSwitch
from loops.models.tasks import Attempt, Message, Origin, Proposal, Round, Setup, Source, Task, ToolResult

__all__ = [
    "Account",
    "Actor",
    "Attempt",
    "Decision",
    "Message",
    "Operation",
    "Origin",
    "Proposal",
    "Revision",
    "Right",
    "Round",
    "Setup",
    "Source",
    "Task",
    "TeamUsage",
    "Token",
    "ToolResult",
    "Verdict",
    "WorkerSign",
    "WriteSwitch",
]
