"""What is stored. Read these anywhere; write them only through `loops.actions` and `loops.runner`."""

from loops.models.accounts import SYSTEM, Account, Actor, AnyActor, Challenge, Passkey, Right, Token
from loops.models.allowances import AllowanceTotal, Spend
from loops.models.calls import GateCall, ReadyCall
from loops.models.erased_writes import ErasedWrite
from loops.models.mcp_requests import McpRequest
from loops.models.operations import Decision, Operation, Revision, Verdict
from loops.models.pictures import Picture, ResultPicture
from loops.models.rounds import Attempt, Message, Proposal, Round, Source, ToolResult
from loops.models.system import TeamUsage, WorkerHeartbeat, WriteSwitch
from loops.models.tasks import AgentSnapshot, Origin, Task

__all__ = [
    "SYSTEM",
    "Account",
    "Actor",
    "AgentSnapshot",
    "AllowanceTotal",
    "AnyActor",
    "Attempt",
    "Challenge",
    "Decision",
    "ErasedWrite",
    "GateCall",
    "McpRequest",
    "Message",
    "Operation",
    "Origin",
    "Passkey",
    "Picture",
    "Proposal",
    "ReadyCall",
    "ResultPicture",
    "Revision",
    "Right",
    "Round",
    "Source",
    "Spend",
    "Task",
    "TeamUsage",
    "Token",
    "ToolResult",
    "Verdict",
    "WorkerHeartbeat",
    "WriteSwitch",
]
