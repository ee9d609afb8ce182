"""Web and worker processes, on real PostgreSQL and Redis."""

import signal
import threading

import httpx
import pytest

from tests.support.product import eventually
from tests.support.provider import answer
from tests.support.servers import Postgres


def test_sigterm_lets_a_write_finish_and_hands_a_request_over(deployed, shop, provider):
    shop.open("--no-worker")
    worker, release = shop.worker(), threading.Event()
    shop.hold.touch()
    writing = shop.approve(shop.start("A1"))
    eventually(lambda: shop.ledger)
    provider.script.append(lambda _: release.wait(60) and answer("Late."))
    asking = shop.start()
    eventually(lambda: not provider.script)

    worker.terminate()
    shop.wait(asking, "queued")
    assert worker.poll() is None
    shop.hold.unlink()
    assert worker.wait(60) == 0
    assert shop.operation(writing)["state"] == "succeeded"
    assert "No worker is alive" in deployed.command("status").stderr

    shop.worker()
    release.set()
    shop.wait(asking), shop.wait(writing)
    assert len(shop.ledger) == 1
    assert "unknown" not in deployed.log


def test_nothing_is_lost_while_redis_is_down_silent_or_flushed(deployed, shop, redis_server):
    shop.open("--no-worker")
    flushed = shop.start()
    redis_server.flush()
    worker = shop.worker()
    shop.wait(flushed)

    redis_server.stop()
    while_down = shop.start()
    assert "Redis" in deployed.command("status").stderr
    redis_server.start()
    shop.wait(while_down)

    redis_server.process.send_signal(signal.SIGSTOP)
    while_silent = [shop.start() for _ in range(3)]
    redis_server.process.send_signal(signal.SIGCONT)
    for task in while_silent:
        shop.wait(task)
    assert worker.poll() is None
    assert redis_server.password not in deployed.log


def test_postgresql_may_restart(shop, product):
    with Postgres() as postgres:
        product.env["DATABASE_URL"] = postgres.new_database()
        shop.open()
        for task in [shop.start() for _ in range(20)]:
            shop.wait(task)
        postgres.restart()
        shop.wait(shop.start())  # The very first request, though every pooled connection is dead.
        assert httpx.get(f"{product.url}/healthz", trust_env=False, timeout=60).status_code == 200
        assert postgres.password not in product.log


def test_many_tasks_wait_on_a_few_connections(deployed, shop, provider, postgres):
    deployed.env["COUNTERSIGN_DATABASE_CONNECTIONS"] = "2"
    shop.open()
    shop.hold.touch()
    in_tools = [shop.approve(shop.start(f"A{number}")) for number in range(5)]
    eventually(lambda: len(shop.ledger) == 5)
    all_asking = threading.Barrier(31, timeout=60)
    provider.script += [lambda _: (all_asking.wait(), answer("Done."))[1]] * 30
    in_requests = [shop.start() for _ in range(30)]
    eventually(lambda: all_asking.n_waiting == 30)
    ours = (
        "SELECT count(*) FROM pg_stat_activity WHERE application_name = 'countersign' AND datname = current_database()"
    )
    assert postgres.query(ours, deployed.env["DATABASE_URL"]) == [(2,)]
    all_asking.wait()
    shop.hold.unlink()
    for task in in_tools + in_requests:
        shop.wait(task)


def test_a_frozen_process_loses_its_locks(deployed, shop):
    deployed.env["COUNTERSIGN_LEASE_SECONDS"] = "2"
    shop.open()
    task = shop.wait(shop.start("A1"), "awaiting_approval")
    freeze = "print('HELD', flush=True); signal.raise_signal(signal.SIGSTOP)"
    deployed.spawn_python(f"import signal, loops.runner.tasks as t\nwith t.locked({task!r}): {freeze}")
    eventually(lambda: "HELD" in deployed.log)
    shop.wait(shop.approve(task))


def test_hosts_that_start_together_migrate_in_turn(deployed, shop):
    hosts = []
    for number in range(3):
        deployed.env["COUNTERSIGN_HOME"] = str(deployed.folder / f"host-{number}")
        hosts.append(deployed.spawn("run", "nobody", "Hi"))
    assert [host.wait(120) for host in hosts] == [1, 1, 1]
    assert deployed.log.count("It has: shop") == 3, deployed.log


def test_sweepers_do_not_flood_a_queue_that_nobody_reads(deployed, shop, redis_server):
    shop.open("--no-worker")
    for _ in range(20):
        shop.start()
    sweeps = "from loops.runner.scheduling.sweeper import Sweeper\nfor _ in range(60): Sweeper().sweep()"
    assert deployed.spawn_python(sweeps).wait(120) == 0
    assert redis_server.command("LLEN", "countersign.shop") == 500


def test_the_process_exits_when_its_celery_worker_ends(deployed, shop):
    shop.open("--no-worker")
    with (deployed.folder / "agents.py").open("a") as agents:
        agents.write(
            "import celery.signals, sys\ncelery.signals.task_received.connect(lambda **_: sys.exit(), weak=False)"
        )
    worker = shop.worker()
    shop.start()
    assert worker.wait(60) == 1
    assert "the Celery worker has ended" in deployed.log


@pytest.mark.parametrize(
    ("variable", "cause"), [("DATABASE_URL", "password authentication failed"), ("REDIS_URL", "Redis of REDIS_URL")]
)
def test_a_wrong_password_is_named_and_not_shown(deployed, shop, postgres, redis_server, variable, cause):
    for password in (postgres.password, redis_server.password):
        deployed.env[variable] = deployed.env[variable].replace(password, "not-the-password")
    done = deployed.command("worker")
    assert done.returncode == 1
    assert cause in done.stderr
    assert "not-the-password" not in done.stderr
    assert "Traceback" not in done.stderr
