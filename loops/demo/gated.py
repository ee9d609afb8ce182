"""Two sessions of the demo's outside agent, made as its calls would make them."""

import json
from typing import Any

from loops.actions import calls, decisions
from loops.demo import agents
from loops.models import Actor, Operation
from loops.runner import worker

_DENTED = [
    ("user", "The laptop stand in order A-1012 came with a dent."),
    ("assistant", "I am sorry about that. Would you keep it for a refund of $15?"),
    ("user", "Yes, please."),
]
_SILENT = [("user", "One of the two speakers in order A-1013 is silent. Can I have half of my money back?")]


def run_examples(caller: Actor, approver: Actor) -> None:
    """Leave one refund that has been paid, and one that waits for approval."""
    paid = _refund(caller, "DEMO-200", _SILENT, "A-1013", 48)
    decisions.approve(approver, paid.pk, paid.digest)
    worker.work(paid.task_id)
    _refund(caller, "DEMO-201", _DENTED, "A-1012", 15)


def _refund(caller: Actor, session: str, said: list[tuple[str, str]], order_id: str, amount: int) -> Operation:
    steps: list[tuple[str, dict[str, Any], int]] = [
        ("get_order", {"order_id": order_id}, 1),
        ("refund_order", {"order_id": order_id, "amount": amount}, len(said)),
    ]
    for number, (tool, arguments, so_far) in enumerate(steps, 1):
        messages = [{"role": role, "content": text} for role, text in said[:so_far]]
        new = calls.NewCall(tool, json.dumps(arguments), session, f"call_{number}", messages=messages)
        task_id = calls.make(caller, agents.desk.name, new).call.proposal.task_id
        worker.work(task_id)
    return Operation.objects.get(task_id=task_id)
