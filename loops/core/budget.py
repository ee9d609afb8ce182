"""What a task may spend."""

from dataclasses import dataclass
from decimal import Decimal

from loops.core.checks import require_count, require_positive, require_seconds
from loops.core.vocabulary import StopReason


@dataclass(frozen=True, kw_only=True)
class Budget:
    """`tokens` and `cost` bound the whole task; `requests`, `calls` and `seconds` start anew with each user message."""

    requests: int = 12
    calls: int = 32
    batch: int = 8
    argument_bytes: int = 16384
    history_bytes: int = 2_000_000
    tokens: int | None = None
    cost: Decimal | float | None = None
    seconds: float = 900
    retries: int = 3
    parallel: int = 4
    result_bytes: int = 65536

    def __post_init__(self) -> None:
        for name in ("requests", "batch", "argument_bytes", "history_bytes", "parallel", "result_bytes"):
            require_count(f"Budget {name}", getattr(self, name), 1)
        for name in ("calls", "retries"):
            require_count(f"Budget {name}", getattr(self, name), 0)
        require_seconds("Budget seconds", self.seconds)
        object.__setattr__(self, "seconds", float(self.seconds))
        if self.tokens is not None:
            require_count("Budget tokens", self.tokens, 1)
        if self.cost is not None:
            require_positive("Budget cost", self.cost)
            object.__setattr__(self, "cost", Decimal(str(self.cost)))


@dataclass(frozen=True)
class Stop:
    reason: StopReason
    detail: str = ""


def overspent(budget: Budget, tokens: int, cost: Decimal | None) -> Stop | None:
    """Give the reason to stop if the task has used up its tokens or its cost."""
    if budget.tokens is not None and tokens >= budget.tokens:
        return Stop(StopReason.TOKEN_BUDGET, f"{tokens:,} tokens are used, and the budget is {budget.tokens:,}.")
    if budget.cost is not None and cost is not None and cost >= budget.cost:
        return Stop(StopReason.COST_BUDGET, f"The task has cost {cost:f}, and the budget is {budget.cost}.")
    return None


def overgrown(budget: Budget, history_bytes: int) -> Stop | None:
    """Give the reason to stop if the conversation has grown too large."""
    if history_bytes <= budget.history_bytes:
        return None
    detail = f"The conversation has {history_bytes:,} bytes, and the limit is {budget.history_bytes:,}."
    return Stop(StopReason.HISTORY_LIMIT, detail)
