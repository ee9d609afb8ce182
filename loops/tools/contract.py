"""What tools and hooks receive, return and raise."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from datetime import datetime
from decimal import Decimal
from typing import Any

from loops.core.checks import require_seconds
from loops.core.money import require_amount

LONGEST_REFERENCE = 2000


@dataclass(frozen=True)
class Context:
    """Who is asking, and for what. It comes from the signed-in account and the task, never from the model."""

    user: str = ""
    data: dict[str, Any] = field(default_factory=dict)
    task_id: str = ""
    deadline: datetime | None = None
    operation_id: str | None = None
    dispatched_at: datetime | None = None
    on_behalf_of: str | None = None  # The member of staff whom a service account named. It grants nothing.
    reference: str | None = None  # For `reconcile`: the one under which the service accepted the write.


class ToolError(Exception):
    """This definitely did not happen. The model is shown the code and the message."""

    code, message = "TOOL_ERROR", "The tool declined."  # For a subclass that sets neither.

    def __init__(self, code: str, message: str) -> None:
        super().__init__(code, message)
        self.code, self.message = str(code), str(message)

    def __str__(self) -> str:
        return f"{self.code}: {self.message}"


class LostContact(Exception):
    """The write was sent and no answer came. Unlike after other errors, it may still be under way."""


@dataclass(frozen=True)
class Preview:
    """A write's effect in plain words. `changes` maps a label to its value before and after.

    `amount` is the money that it moves, in whole units of `currency`, which is an ISO 4217 code.
    """

    summary: str
    changes: Mapping[str, tuple[Any, Any]] = field(default_factory=dict)
    amount: Decimal | int | None = None
    currency: str | None = None

    def __post_init__(self) -> None:
        if not isinstance(self.summary, str) or not self.summary.strip():
            raise ValueError("A Preview needs a summary in words")
        for label, pair in self.changes.items():
            if not isinstance(pair, tuple | list) or len(pair) != 2:
                raise ValueError(f"Preview changes[{label!r}] must be a pair: (before, after)")
        if self.amount is not None or self.currency is not None:
            require_amount("Preview", self.amount, self.currency)


@dataclass(frozen=True)
class Accepted:
    """Return this from a write that the service has taken, and will finish `within` so many seconds."""

    reference: str
    data: Any = None
    within: float = 86400

    def __post_init__(self) -> None:
        if self.reference is None or not 0 < len(str(self.reference)) <= LONGEST_REFERENCE:
            raise ValueError(f"Accepted needs the service's reference, of 1 to {LONGEST_REFERENCE} characters")
        require_seconds("Accepted: within", self.within)
