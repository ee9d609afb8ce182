"""Compare the bank's ledger with what people approved, and with what the product says happened."""

from collections import Counter, defaultdict
from itertools import pairwise

from tests.faults.people import terms
from tests.faults.world import ALLOWANCE

EXCUSABLE_STOPS = ("final_answer", "cancelled", "provider_unavailable")


def of_payments(ledger, notes):
    found, spent = [], Counter()
    for key in ("operation", "ref"):
        found += [f"paid twice: {key} {value}" for value, n in Counter(p[key] for p in ledger).items() if n > 1]
    for payment in ledger:
        operation, tool = payment["operation"], payment["ref"].split()[-1]
        approvers = notes.approvals[operation, terms(payment)]
        needed = {"refund": payment["amount"] // 100, "credit": 0}.get(tool, 1)
        if len(approvers) < max(needed, operation in notes.with_people) or operation in notes.rejected:
            why = notes.taken_back.get(operation, "unapproved")
            found.append(f"paid {why}: {operation} {terms(payment)}, approved by {sorted(approvers)}")
        elif tool == "credit" and not approvers:
            spent[payment["order"]] += payment["amount"]
    return found + [f"paid past an allowance: {total} on {key}" for key, total in spent.items() if total > ALLOWANCE]


def of_records(ledger, operations, known):
    """`known` has the writes whose tool gave its result to a process that lived to store it."""
    paid, states = {p["operation"] for p in ledger}, {operation["id"]: operation["state"] for operation in operations}
    succeeded = {operation for operation, state in states.items() if state == "succeeded"}
    stored = {operation["id"] for operation in operations if operation["tool_ended"]}
    return [
        *(f"paid, but called {states.get(operation, 'nothing')}: {operation}" for operation in paid - succeeded),
        *(f"called succeeded, but not paid: {operation}" for operation in succeeded - paid),
        *(f"never ended: {each['id']} {each['state']}" for each in operations if not each["ended_at"]),
        *(f"known result lost: {operation}" for operation in known - stored),
    ]


def of_tasks(tasks, started, notes, heard):
    """`heard` says how often each message stood in one request to the model, at the most."""
    found = [f"the model heard {count} times: {text}" for text, count in heard.items() if count > 1]
    for task in tasks:
        if task["stop_reason"] not in EXCUSABLE_STOPS:
            found.append(f"not at rest as it should be: {task['id']} {task['status']} {task['stop_reason']}")
        if task["stop_reason"] == "final_answer":
            found += [f"the model never heard: {text}" for text in notes.messages[task["id"]] if not heard[text]]
    if len(tasks) != started:
        found.append(f"{started} tasks were started, and {len(tasks)} are stored")
    if notes.answers[500]:
        found.append(f"the API answered 500 {notes.answers[500]} times")
    return found


def rests(task):
    return bool(task["stop_reason"]) or task["status"] == "awaiting_caller"


def of_outsiders(ledger, notes, sessions, started):
    """However often a call was replayed, it was stored once, and its caller was always told the truth."""
    found = [note["violation"] for note in notes if "violation" in note]
    paid, told = {payment["ref"] for payment in ledger}, {(n["ref"], n["told"]) for n in notes if "ref" in n}
    untrue = [(ref, ok) for ref, ok in told if ok is not None and ok != (ref in paid)]
    found += [f"the caller was told ok={ok}, and the ledger differs: {ref}" for ref, ok in untrue]
    if {len(sessions), len(heard := {ref for ref, _ in told})} != {started}:
        found.append(f"{started} sessions were started, {len(sessions)} are stored, and {len(heard)} heard a result")
    for session in sessions:
        if not rests(session) or session["stop_reason"] == "internal_error":
            found.append(f"a session is not at rest: {session['id']} {session['status']} {session['stop_reason']}")
        if session["used"]["calls"] != 2 and not session["reference"].startswith("mcp"):
            found.append(f"a replay was stored: {session['id']} has {session['used']['calls']} calls, and made 2")
    return found


def of_mcp_retries(operations):
    """Such a session makes one write. A retry is a new proposal only after the one before has ended."""
    by_session = defaultdict(list)
    for operation in sorted(operations, key=lambda operation: operation["created_at"]):
        if operation["reference"].startswith("mcp"):
            by_session[operation["reference"]].append(operation)
    return [
        f"a retry did not join: {later['id']} was proposed while {earlier['id']} was open"
        for session in by_session.values()
        for earlier, later in pairwise(session)
        if not earlier["ended_at"] or later["created_at"] < earlier["ended_at"]
    ]
