"""Give the report the decisions and expiries from before it existed, as `stats/waits.py` would have stored them."""

import json
from datetime import UTC
from itertools import chain, islice

from django.db import migrations
from django.db.models import Count, Max, OuterRef, Q, Subquery, Sum

OUTCOMES = {"approve": "approved", "reject": "rejected", "send_back": "sent_back"}
OF_OPERATION = ("id", "created_at", "team", "tool")


def decisions(apps):
    terms = apps.get_model("loops", "Revision").objects
    needs = terms.filter(operation=OuterRef("operation"), revision=OuterRef("revision")).values("needs")
    found = apps.get_model("loops", "Decision").objects.filter(verdict__in=OUTCOMES, account__isnull=False)
    columns = [*(f"operation__{name}" for name in OF_OPERATION), Subquery(needs), "created_at", "account__username"]
    for *values, verdict in found.order_by("id").values_list(*columns, "verdict").iterator():
        yield *values, OUTCOMES[verdict]


def expiries(apps):
    found = apps.get_model("loops", "Operation").objects.filter(state="expired", approved_at=None)
    for values in found.order_by("id").values_list(*OF_OPERATION, "needs", "ended_at").iterator():
        yield *values, "", "expired"


def wait_of(operation_id, made_at, team, tool, needs, ended_at, person, outcome):
    groups = {" or ".join(sorted(need["groups"])) for need in json.loads(needs or "[]") if need["groups"]}
    return {
        "operation_id": operation_id,
        "outcome": outcome,
        "ended_at": ended_at,
        "seconds": max(int((ended_at - made_at).total_seconds()), 0),
        "team": team,
        "day": ended_at.astimezone(UTC).date(),
        "hour": made_at.astimezone(UTC).hour,
        "tool": tool,
        "group": " + ".join(sorted(groups))[:200],
        "person": person,
    }


def count_earlier_waits(apps, _):
    Wait, WaitTotal = apps.get_model("insight", "Wait"), apps.get_model("insight", "WaitTotal")
    Wait.objects.all().delete()
    WaitTotal.objects.all().delete()
    waits = (Wait(**wait_of(*values)) for values in chain(decisions(apps), expiries(apps)))
    while some := list(islice(waits, 2000)):
        Wait.objects.bulk_create(some)

    decided = ~Q(outcome="expired")
    sums = {name: Count("pk", filter=Q(outcome=name)) for name in (*OUTCOMES.values(), "expired")}
    sums["slow"] = Count("pk", filter=decided & Q(seconds__gt=3600))
    sums["longest"] = Max("seconds", filter=decided, default=0)
    sums["total"] = Sum("seconds", filter=decided, default=0)
    for split in ("day", "hour", "tool", "group", "person"):
        counted = Wait.objects.filter(decided) if split == "person" else Wait.objects.all()
        totals = [
            WaitTotal(
                day=row["day"],
                team=row["team"],
                split=split,
                key=str(row[split]),
                seconds=row["total"],
                **{name: row[name] for name in sums if name != "total"},
            )
            for row in counted.values(*{"day", "team", split}).annotate(**sums)
        ]
        WaitTotal.objects.bulk_create(totals, batch_size=2000)


class Migration(migrations.Migration):
    dependencies = [("insight", "0009_waits")]

    operations = [migrations.RunPython(count_earlier_waits, migrations.RunPython.noop)]
