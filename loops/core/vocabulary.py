"""The words that the engine, the API and the pages share."""

from enum import StrEnum, auto


class Status(StrEnum):
    QUEUED = auto()
    RUNNING = auto()
    AWAITING_APPROVAL = auto()
    NEEDS_RECONCILIATION = auto()
    AWAITING_CALLER = auto()  # A session whose outside agent is to call, claim or report next.
    COMPLETED = auto()
    STOPPED = auto()
    IMPORTED = auto()
    RECORDED = auto()


ENDED = frozenset({Status.COMPLETED, Status.STOPPED})
UNDER_WAY = frozenset(Status) - ENDED - {Status.IMPORTED, Status.RECORDED}


class StopReason(StrEnum):
    FINAL_ANSWER = auto()
    REQUEST_BUDGET = auto()
    CALL_BUDGET = auto()
    BATCH_LIMIT = auto()
    ARGUMENT_LIMIT = auto()
    HISTORY_LIMIT = auto()
    TOKEN_BUDGET = auto()
    COST_BUDGET = auto()
    DEADLINE = auto()
    TRUNCATED = auto()
    CONTENT_FILTER = auto()
    EMPTY_ANSWER = auto()
    INCONSISTENT_COMPLETION = auto()
    MALFORMED_CALL = auto()
    DUPLICATE_CALL_ID = auto()
    CALL_ID_CONFLICT = auto()
    MARKUP_IN_ANSWER = auto()
    PROVIDER_UNAVAILABLE = auto()
    PROVIDER_AUTH = auto()
    PROVIDER_BALANCE = auto()
    PROVIDER_REJECTED = auto()
    CANCELLED = auto()
    AGENT_UNAVAILABLE = auto()
    ANSWER_REJECTED = auto()
    INTERNAL_ERROR = auto()
    SESSION_IDLE = auto()


PROVIDER_STOPS = frozenset(reason for reason in StopReason if reason.startswith("provider_"))
RETRYABLE_STOPS = PROVIDER_STOPS | {StopReason.INTERNAL_ERROR}


class Outcome(StrEnum):
    SUCCEEDED = auto()
    REFUSED = auto()
    FAILED = auto()
    UNKNOWN = auto()
    ACCEPTED = auto()  # The service has taken it, and will finish later.


class Code(StrEnum):
    UNKNOWN_TOOL = "UNKNOWN_TOOL"
    INVALID_ARGUMENTS = "INVALID_ARGUMENTS"
    NOT_RUN = "NOT_RUN"
    REJECTED = "REJECTED"
    SENT_BACK = "SENT_BACK"
    EXPIRED = "EXPIRED"
    STALE_TOOL = "STALE_TOOL"
    TOOL_ERROR = "TOOL_ERROR"
    TIMEOUT = "TIMEOUT"
    RESULT_TOO_LARGE = "RESULT_TOO_LARGE"
    NOT_HAPPENED = "NOT_HAPPENED"


class State(StrEnum):
    """Where an operation stands."""

    PENDING = auto()
    APPROVED = auto()
    DISPATCHED = auto()
    SUCCEEDED = auto()
    FAILED = auto()
    UNKNOWN = auto()
    ACCEPTED = auto()
    REJECTED = auto()
    SENT_BACK = auto()
    EXPIRED = auto()
    CANCELLED = auto()


UNDISPATCHED = frozenset({State.PENDING, State.APPROVED})
IN_DOUBT = frozenset({State.DISPATCHED, State.UNKNOWN})
OPEN = UNDISPATCHED | IN_DOUBT  # Its call has no result yet. An accepted write has one, though it has not ended.
SENT = IN_DOUBT | {State.ACCEPTED, State.SUCCEEDED, State.FAILED}
UNSETTLED = frozenset({State.UNKNOWN, State.ACCEPTED})  # A reconcile hook or a person may say how it ended.


class Role(StrEnum):
    OPERATOR = auto()
    APPROVER = auto()
    DEVELOPER = auto()
    AUDITOR = auto()
    ADMIN = auto()
