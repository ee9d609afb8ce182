"""What every page's frame shows: the navigation, the approvals count and the banners."""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

from django.conf import settings
from django.http import HttpRequest
from django.urls import reverse
from django.utils import timezone

from console.pages.approvals import queues
from console.pages.navigation import Link, Menu, entries
from loops.actions import access
from loops.models import Account, Operation, Right, WorkerHeartbeat, WriteSwitch
from loops.models.operations import UNACKNOWLEDGED

_LANDINGS = (("approvals", Right.DECIDE), ("audit", Right.AUDIT), ("tasks", Right.READ), ("accounts", Right.MANAGE))


@dataclass
class Frame:
    """The frame for one account. Each part is looked up only when a template shows it, so fragments cost nothing."""

    account: Account
    path: str

    @cached_property
    def may(self) -> dict[str, bool]:
        return {right.name.lower(): self.account.may(right) for right in Right}

    @property
    def navigation(self) -> list[Link | Menu]:
        return entries(self.account, self.path)

    @property
    def landing(self) -> str | None:
        """The address of the page that suits this account's roles best."""
        for name, right in _LANDINGS:
            if self.account.may(right):
                return reverse(name)
        return None

    @cached_property
    def waiting(self) -> int:
        return queues.waiting_count(self.account)

    @property
    def scripted_agents(self) -> list[str]:
        return [name for name, agent in access.model_agents_for(self.account).items() if agent.model.scripted]

    @cached_property
    def has_worker(self) -> bool:
        return WorkerHeartbeat.objects.filter(alive_until__gt=timezone.now()).exists()

    @cached_property
    def pause(self) -> WriteSwitch | None:
        return WriteSwitch.objects.filter(paused=True).first()

    @cached_property
    def contradicted(self) -> list[Operation]:
        if not (self.may["decide"] or self.may["audit"]):
            return []
        recent = Operation.objects.filter(UNACKNOWLEDGED, contradicted=True)
        return list(recent.visible_to(self.account).only("tool", "task_id")[:3])


def frame(request: HttpRequest) -> dict[str, Any]:
    """The context processor that gives every template its `frame`."""
    account = getattr(request, "user", None)
    return {"frame": Frame(account, request.path) if isinstance(account, Account) else None, "demo": settings.DEMO}
