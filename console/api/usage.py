"""Tokens and cost, by agent and day."""

from datetime import date, timedelta

from django.http import HttpResponse
from django.utils import timezone
from ninja import Router
from pydantic import BaseModel, Field

from console.api.auth import Request
from console.api.replies import reply
from console.api.schemas import problems
from loops.actions import access
from loops.actions.errors import Invalid
from loops.insight.stats import totals
from loops.insight.stats.counted import Scope
from loops.models import Right

router = Router(tags=["usage"])
_USUAL, _LONGEST = timedelta(days=29), timedelta(days=365)


class DayOfUse(BaseModel):
    day: date = Field(description="On which the tasks started, in UTC.")
    agent: str
    tasks: int
    tokens: int
    cost: str | None = Field(description="An exact decimal. Null if the model had no prices.")


class DaysOfUse(BaseModel):
    items: list[DayOfUse]


@router.get("/usage", response={200: DaysOfUse, **problems()})
def get_usage(request: Request, since: date | None = None, until: date | None = None, agent: str = "") -> HttpResponse:
    """Tokens and cost by agent and day, without imports, forks and evals. By default, for the last 30 days."""
    access.require(request.auth, Right.DEBUG)
    until = until or timezone.now().date()
    if since is None:
        since = max(until, date.min + _USUAL) - _USUAL  # There is no date before `date.min`.
    if not timedelta() <= until - since <= _LONGEST:
        raise Invalid("since must not be after until, nor more than a year before it.")
    if not agent.isprintable():
        raise Invalid("agent must be an agent's name.")
    used = totals.read(Scope(request.auth.account, since, until, agent)).usage()
    return reply({"items": [vars(each) | {"day": each.day.isoformat(), "cost": each.cost_text} for each in used]})
