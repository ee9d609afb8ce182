"""Compare the bank's ledger with what people approved, and with what the product says happened."""

from collections import Counter

from tests.faults.people import terms

EXCUSABLE_STOPS = ("final_answer", "cancelled", "provider_unavailable")


def violations(ledger, notes, operations, tasks, started):
    found = []
    for key in ("operation", "ref"):
        found += [f"paid twice: {key} {value}" for value, n in Counter(p[key] for p in ledger).items() if n > 1]
    for payment in ledger:
        operation, approvers = payment["operation"], notes.approvals[payment["operation"], terms(payment)]
        needed = payment["amount"] // 100 if payment["ref"].endswith("refund") else 1
        if len(approvers) < needed or operation in notes.rejected:
            found.append(f"paid unapproved: {operation} {terms(payment)}, approved by {sorted(approvers)}")
    paid, states = {p["operation"] for p in ledger}, {operation["id"]: operation["state"] for operation in operations}
    succeeded = {operation for operation, state in states.items() if state == "succeeded"}
    found += [f"paid, but called {states.get(operation, 'nothing')}: {operation}" for operation in paid - succeeded]
    found += [f"called succeeded, but not paid: {operation}" for operation in succeeded - paid]
    for task in tasks:
        if task["stop_reason"] not in EXCUSABLE_STOPS:
            found.append(f"not at rest as it should be: {task['id']} {task['status']} {task['stop_reason']}")
    if len(tasks) != started:
        found.append(f"{started} tasks were started, and {len(tasks)} are stored")
    if notes.answers[500]:
        found.append(f"the API answered 500 {notes.answers[500]} times")
    return found
