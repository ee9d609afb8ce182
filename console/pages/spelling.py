"""Find the stored spelling of a name that was typed into a filter, so that "bob" finds Bob."""

from collections.abc import Iterable

from loops.models import Account
from loops.models.allowances import AllowanceTotal
from loops.runner import agent_registry


def of_account(typed: str) -> str:
    return _among(typed, Account.objects.values_list("username", flat=True))


def of_agent(typed: str) -> str:
    return _among(typed, agent_registry.agents())


def of_tool(typed: str) -> str:
    return _among(typed, (name for agent in agent_registry.agents().values() for name in agent.tools))


def of_group(typed: str) -> str:
    return _among(typed, groups()) if typed else ""


def of_allowance(typed: str) -> str:
    return _among(typed, allowances()) if typed else ""


def groups() -> list[str]:
    return sorted({group for held in Account.objects.values_list("groups", flat=True) for group in held})


def allowances() -> list[str]:
    return list(AllowanceTotal.objects.order_by("name").values_list("name", flat=True).distinct())


def _among(typed: str, names: Iterable[str]) -> str:
    """Return the name that differs from `typed` only in case. An exact match wins, and no match changes nothing."""
    if not typed:
        return typed
    alike = [name for name in names if name.casefold() == typed.casefold()]
    if alike and typed not in alike:
        return alike[0]
    return typed
