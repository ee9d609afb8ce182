"""What `countersign check` and `serve` say of the addresses."""

from collections.abc import Iterator
from contextlib import suppress
from typing import Any

from django.conf import settings
from django.core import checks

from loops.outbox import notifications
from loops.outbox.addresses import Address, Channel
from loops.runner import agent_registry
from loops.tools.registry import AgentsError


def check_addresses(**_: Any) -> list[checks.CheckMessage]:
    problems: list[checks.CheckMessage] = []
    for channel in Channel:
        addresses: list[Address] = [address for address in settings.OUTBOX_ADDRESSES if address.channel == channel]
        for number, address in enumerate(addresses, 1):
            if channel == Channel.NOTIFICATION and not notifications.is_usable(address):
                problem = f"Apprise cannot use address {number} ({address.name})."
                problems.append(checks.Error(problem, obj=channel.variable, id="outbox.E001"))
        with suppress(AgentsError):  # The check of the agents reports that.
            problems += [checks.Warning(gap, obj=channel.variable, id="outbox.W001") for gap in _gaps(addresses)]
    return problems


def _gaps(addresses: list[Address]) -> Iterator[str]:
    for agent in agent_registry.agents().values():
        if addresses and not any(address.hears(agent.team or "") for address in addresses):
            entry = f"{agent.team}=URL" if agent.team else "URL"
            yield f"No address hears of the agent {agent.name!r}. Add one as {entry} or *=URL."
