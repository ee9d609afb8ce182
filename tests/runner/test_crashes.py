import itertools
import os
import signal
import subprocess
import sys
from decimal import Decimal
from pathlib import Path
from urllib.parse import urlsplit

from django.db import connection

from loops import ToolError
from loops.models import Task
from tests.runner.invariants import assert_trustworthy
from tests.support.bank import Bank, refund_call
from tests.support.provider import answer, propose


def url_of_test_database():
    name = connection.settings_dict["NAME"]
    if connection.vendor == "sqlite":
        return f"sqlite:///{name}"
    return urlsplit(os.environ["DATABASE_URL"])._replace(path=f"/{name}").geturl()


def refund_then_answer(request):
    last = request["messages"][-1]
    return propose(refund_call(order_id=last["content"])) if last["role"] == "user" else answer("Done.")


def test_a_worker_killed_at_any_commit_or_effect_never_pays_twice(engine, provider, tmp_path):
    provider.fallback = refund_then_answer
    engine.actor("approver")
    env = os.environ | {
        "DJANGO_SETTINGS_MODULE": "console.settings",
        "DATABASE_URL": url_of_test_database(),
        "PROVIDER_URL": provider.url,
    }
    command, pipes = [sys.executable, "-m", "tests.runner.doomed_worker", tmp_path], {"stdin": -1, "stdout": -1}
    endings = []
    with subprocess.Popen(command, env=env, cwd=Path(__file__).parents[2], text=True, bufsize=1, **pipes) as workers:
        for boundary in itertools.count():
            engine.serve(*(bank := Bank()).tools)
            task = engine.start(prompt=f"order-{boundary}")
            Task.objects.filter(pk=task.pk).update(due_at=task.created_at)  # The worker's clock skips no time.
            workers.stdin.write(f"{task.pk} {boundary}\n")
            if (status := int(workers.stdout.readline())) == 0:
                break
            assert status == -signal.SIGKILL
            if (tmp_path / task.pk).exists():
                key, order, amount = (tmp_path / task.pk).read_text().split()
                bank.ledger.append((key, order, Decimal(amount)))
            endings.append(resume(engine, task, bank))
    assert set(endings) == {"paid", "paid, after doubt", "not paid, after doubt"}


def resume(engine, task, bank):
    def look_in_the_ledger():
        if not bank.ledger:
            raise ToolError("NOT_THERE", "The ledger has no such refund.")
        return {"found": True}

    bank.on_reconcile = look_in_the_ledger
    engine.pass_time(61)
    if pending := engine.work(task).operations.filter(state="pending").first():
        engine.approve(pending)
    operation = engine.work(task).operations.get()
    assert task.status == "completed"
    assert_trustworthy(task, bank.ledger)
    assert engine.calls(task)[0]["result"]["ok"] == bool(bank.ledger)
    return ("paid" if bank.ledger else "not paid") + (", after doubt" if operation.unknown_at else "")
