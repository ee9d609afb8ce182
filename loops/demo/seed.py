"""The demo's accounts, and the example tasks that its first start runs through the real engine."""

import secrets
import shlex

from django.conf import settings

from loops.actions import accounts, decisions, evals, suites, tasks, trials
from loops.core.keyfile import kept_secret
from loops.core.vocabulary import Role, State, Status
from loops.demo import agents, gated, recorded, script
from loops.models import SYSTEM, Account, Actor, Operation, Passkey, Task
from loops.runner import worker
from loops.runner.writes import reconcile

SUITE = "shop"
# What each is for, its roles and its groups.
_ACCOUNTS = {
    "demo": ("everything: start here", list(Role), ["finance"]),
    "demo-approver": ("a second approver", [Role.APPROVER], ["supervisors"]),
    "demo-operator": ("starts tasks", [Role.OPERATOR], []),
    "demo-auditor": ("reads the audit log", [Role.AUDITOR], []),
}
# Each prompt, and what the demo's approver does with its writes.
_EXAMPLES = (
    ("Are A100 and B200 in stock? And what is 2.5 m in cm?", ""),
    ("What is 1.85 metres in centimetres?", ""),
    ("What is the status of order B-2001?", ""),
    ("Describe every product in the catalogue, in full.", ""),
    ("Keep checking B200 until it is back in stock.", ""),
    ("The monitor arm in order A-1003 is scratched. Please refund $20.", "approve"),
    ("I changed my mind about the headset in order A-1005. Please refund it.", "reject"),
    ("Refund $900 on order A-1004, please.", ""),
    ("A screw is missing from the cable tray in order A-1010. Please refund $4.", ""),
    ("The footrest in order A-1011 wobbles. Please refund it by bank transfer.", "approve"),
    ("The webcam in order A-1006 never worked. Please refund it.", "approve"),
    ("The desk in order A-1002 arrived with a cracked top. Please refund it.", "approve"),
    ("I am still waiting for the $20 refund on order A-1003.", ""),
    ("Please cancel order A-1007 and email me to confirm.", ""),
    ("The filing cabinet in order A-1014 does not lock. Please refund it by bank transfer.", ""),
)


def prepare_demo() -> list[str]:
    """Make the accounts and the examples if they are missing, and return the lines to print for whoever started it."""
    password = kept_secret(settings.HOME / "demo.password", lambda: secrets.token_hex(6))
    for name, (_, roles, groups) in _ACCOUNTS.items():
        if not Account.objects.filter(username=name).exists():
            accounts.create(SYSTEM, name, password, roles, [], groups)
    if not Task.objects.exists():
        _run_examples()
    model = "deepseek-flash, with your key" if hasattr(agents, "live") else "scripted and offline (no DEEPSEEK_API_KEY)"
    names = [f"  {name:<15}{what}" for name, (what, *_) in _ACCOUNTS.items()]
    lines = [f"Model: {model}", f"Demo accounts, all with the password {password}", *names, f"Data: {settings.HOME}"]
    # The demo has one admin, and other commands do not look in its folder, so a lost passkey would shut it for good.
    if Passkey.objects.in_use().filter(account__username="demo").exists():
        home = shlex.quote(str(settings.HOME))
        lines.append(f"If demo's passkey is lost: COUNTERSIGN_HOME={home} countersign passkeys demo --remove all")
    return lines


def _run_examples() -> None:
    operator, approver = (Actor(accounts.find(name), "command") for name in ("demo-operator", "demo-approver"))
    script.hurrying.set()
    for number, (prompt, verdict) in enumerate(_EXAMPLES, 101):
        task = tasks.start(operator, agents.offline.name, prompt, reference=f"DEMO-{number}")
        worker.work(task.pk)
        for operation in task.operations.filter(state=State.PENDING):
            if verdict == "approve":
                decisions.approve(approver, operation.pk, operation.digest)
            elif verdict == "reject":
                decisions.reject(approver, operation.pk, operation.digest, "The 30 days for returns are over.")
        worker.work(task.pk)
    for accepted in Operation.objects.filter(state=State.ACCEPTED):
        reconcile.check_accepted(accepted)
    gated.run_examples(operator, approver)
    recorded.run_example(operator.account)
    _run_suite()
    script.hurrying.clear()


def _run_suite() -> None:
    """The first version's run, so that a run of the second has something to be compared with."""
    developer = Actor(accounts.find("demo"), "command")
    suite = suites.create(developer, SUITE)
    suites.add(developer, suite.pk, list(Task.objects.filter(status=Status.COMPLETED).values_list("pk", flat=True)))
    run = evals.start(developer, agents.offline.name, suite)
    while not run.ended_at:
        trials.tend(run, agents.offline)
        for fork_id in list(run.trials.filter(fork__status=Status.QUEUED).values_list("fork_id", flat=True)):
            worker.work(fork_id)
