"""The legal moves of an operation, and of a task.

An operation is one write that a model proposed. It waits for people, is sent once, and ends. A task goes back and
forth between work and waiting until it ends, and a new message can start it again. The runner looks every change up
here before it stores it, `verify` holds the audit log to the same table, and the manual's diagram is drawn from it.
"""

from enum import StrEnum, auto

from loops.core.vocabulary import State, Status


class Move(StrEnum):
    ENDORSE = auto()  # An approval that is not yet the last one needed.
    APPROVE = auto()
    REJECT = auto()
    SEND_BACK = auto()
    WITHDRAW = auto()
    ESCALATE = auto()
    EDIT = auto()
    ASK_AGAIN = auto()
    EXPIRE = auto()
    CANCEL = auto()
    DISPATCH = auto()
    ACCEPT = auto()
    SUCCEED = auto()
    FAIL = auto()
    DOUBT = auto()
    RESTORE = auto()  # It was open in a backup, and may have run after that was made.
    HEAR_LATE = auto()  # The tool ended after its outcome was called unknown, and that settles nothing.
    ACKNOWLEDGE = auto()  # Someone has dealt with a late failure or a contradiction.


# Nothing leads back to `approved` once dispatched: that is why a tool is never entered twice.
MOVES: dict[State, dict[Move, State]] = {
    State.PENDING: {
        Move.ENDORSE: State.PENDING,
        Move.APPROVE: State.APPROVED,
        Move.REJECT: State.REJECTED,
        Move.SEND_BACK: State.SENT_BACK,
        Move.EDIT: State.PENDING,
        Move.ASK_AGAIN: State.PENDING,
        Move.WITHDRAW: State.PENDING,
        Move.ESCALATE: State.PENDING,
        Move.EXPIRE: State.EXPIRED,
        Move.CANCEL: State.CANCELLED,
        Move.RESTORE: State.UNKNOWN,
    },
    State.APPROVED: {
        Move.ASK_AGAIN: State.PENDING,
        Move.WITHDRAW: State.PENDING,
        Move.DISPATCH: State.DISPATCHED,
        Move.EXPIRE: State.EXPIRED,
        Move.CANCEL: State.CANCELLED,
        Move.RESTORE: State.UNKNOWN,
    },
    State.DISPATCHED: {
        Move.SUCCEED: State.SUCCEEDED,
        Move.FAIL: State.FAILED,
        Move.ACCEPT: State.ACCEPTED,
        Move.DOUBT: State.UNKNOWN,
        Move.RESTORE: State.UNKNOWN,
    },
    State.UNKNOWN: {
        Move.SUCCEED: State.SUCCEEDED,
        Move.FAIL: State.FAILED,
        Move.ACCEPT: State.ACCEPTED,
        Move.HEAR_LATE: State.UNKNOWN,
    },
    State.ACCEPTED: {
        Move.SUCCEED: State.SUCCEEDED,
        Move.FAIL: State.FAILED,
        Move.ACCEPT: State.ACCEPTED,  # Under another reference.
        Move.HEAR_LATE: State.ACCEPTED,
    },
    State.SUCCEEDED: {Move.HEAR_LATE: State.SUCCEEDED, Move.ACKNOWLEDGE: State.SUCCEEDED},
    State.FAILED: {Move.HEAR_LATE: State.FAILED, Move.ACKNOWLEDGE: State.FAILED},
    State.REJECTED: {},
    State.SENT_BACK: {},
    State.EXPIRED: {},
    State.CANCELLED: {},
}

_WAITS = frozenset({Status.QUEUED, Status.AWAITING_APPROVAL, Status.NEEDS_RECONCILIATION, Status.AWAITING_CALLER})
TASK_MOVES: dict[Status, frozenset[Status]] = {
    **dict.fromkeys(_WAITS, _WAITS | {Status.RUNNING, Status.STOPPED}),
    Status.RUNNING: _WAITS | {Status.COMPLETED, Status.STOPPED},  # Only a worker completes a task.
    Status.COMPLETED: frozenset({Status.QUEUED}),
    Status.STOPPED: frozenset({Status.QUEUED}),
    Status.IMPORTED: frozenset(),
    Status.RECORDED: frozenset(),
}


class IllegalMove(Exception):
    pass


def after(state: str, move: Move) -> State:
    try:
        return MOVES[State(state)][move]
    except KeyError:
        raise IllegalMove(f"cannot {move} an operation that is {state}") from None


def require_task_move(status: str, to: Status) -> None:
    if to not in TASK_MOVES[Status(status)]:
        raise IllegalMove(f"a task that is {status} cannot become {to}")
