import json
import logging
import sys
import threading
import time
from typing import Any

from django.core.management import CommandError, CommandParser

from console.api.documents import task_document
from console.management import base
from console.management.lifetime import CTRL_C_SECONDS
from console.management.rounds import RoundPrinter, tracebacks
from loops.actions import accounts, tasks
from loops.core import jsontext
from loops.core.vocabulary import State, Status
from loops.models import SYSTEM, Actor, Task
from loops.runner import agent_registry, worker
from loops.runner.scheduling import leases, sweeper

_GLANCE_SECONDS = 0.1


class Command(base.Command):
    help = "Run one task with no server, and show its rounds. Returns when it ends or waits; exits 1 if it stopped."

    def add_arguments(self, parser: CommandParser) -> None:
        parser.add_argument("agent")
        parser.add_argument("prompt")
        parser.add_argument("--user", help="the account that asks; without it, nobody does")
        parser.add_argument("--context", default="{}", help="the trusted context, a JSON object")
        parser.add_argument("--json", action="store_true", dest="as_json", help="print the task as the API gives it")

    def handle(self, *, agent: str, prompt: str, user: str | None, context: str, as_json: bool, **_: Any) -> None:
        try:
            given = json.loads(context)
        except (ValueError, RecursionError) as error:
            raise CommandError(f"--context is not valid JSON: {error}") from error
        sys.stdout = sys.stderr  # What the agents file and its tools print is not part of our output.
        base.named_agent(agent)
        base.migrate()
        agent_registry.record_rules()
        logging.getLogger("loops").setLevel(logging.WARNING)
        task = tasks.start(Actor(accounts.find(user), "command") if user else SYSTEM, agent, prompt, context=given)
        printer = RoundPrinter(self.stdout)
        try:
            while _work_a_while(task):
                if not as_json:
                    printer.show_finished(task_document(task))
        except KeyboardInterrupt:
            leases.drain(CTRL_C_SECONDS)
            self.stderr.write(f"Interrupted. A worker will take up {task.pk}, unless it is cancelled.")
            raise
        if as_json:
            self.stdout.write(jsontext.dumps(task_document(task), indent=2))
        else:
            printer.show_end(task_document(task))
        for traceback in tracebacks(task):
            self.stderr.write(f"\n{traceback}")
        if task.status == Status.STOPPED:
            raise SystemExit(1)


def _work_a_while(task: Task) -> bool:
    """Work on the task for a moment, or only watch if a running server took it first.

    Returns False once the task has ended, or waits for something that this command cannot bring about.
    """
    if task.due_at and not task.holder:
        threading.Thread(target=worker.work, args=[task.pk], daemon=True).start()
    time.sleep(_GLANCE_SECONDS)
    sweeper.recover_tasks()
    task.refresh_from_db()
    if any(operation.may_arrive_until for operation in task.operations.filter(state=State.UNKNOWN)):
        return True  # Leaving now would kill a write that is still running, and lose its late result.
    held_up = task.detail and task.operations.filter(state=State.APPROVED).exists()
    return bool(task.holder) or task.status == Status.RUNNING or (task.status == Status.QUEUED and not held_up)
