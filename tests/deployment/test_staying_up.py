"""The served program, when its files, its disk, its database or its own threads fail."""

import resource
import socket
import subprocess
import sys
from contextlib import ExitStack

import httpx
import psutil

from tests.support.pgbouncer import PgBouncer
from tests.support.product import eventually
from tests.support.provider import answer, call, propose
from tests.support.servers import Postgres

SHOW_LIMITS = """
import django
from django.db import connection, transaction

django.setup()

def show():
    print(connection.cursor().execute("SHOW idle_in_transaction_session_timeout").fetchone()[0])

transaction.atomic(show)()
show()
"""
READER = """
from loops import read_tool

@read_tool
def look() -> str:
    "Look at the order."
    return "seen"

shop = Agent("shop", model=shop.model, tools=[look])
"""


def health(product):
    return httpx.get(f"{product.url}/healthz", trust_env=False, timeout=60)


def add_to_agents(product, source):
    with (product.folder / "agents.py").open("a") as agents:
        agents.write(source)


def test_more_connections_than_the_soft_limit_on_files_lock_nobody_out(product, shop):
    add_to_agents(product, "import resource as r; r.setrlimit(r.RLIMIT_NOFILE, (128, r.getrlimit(r.RLIMIT_NOFILE)[1]))")
    shop.open()
    with ExitStack() as tabs:
        for _ in range(300):
            tabs.enter_context(socket.create_connection(("127.0.0.1", product.port)))
        assert health(product).status_code == 200
        shop.wait(shop.start())


def test_the_process_exits_when_its_web_server_ends(product, shop):
    add_to_agents(product, "import uvicorn\nasync def fail(*_): raise OSError\nuvicorn.Server.on_tick = fail")
    assert product.spawn("serve", "--port", product.port).wait(60) == 1
    assert "the web server has ended" in product.log


def test_a_result_is_kept_while_no_file_can_grow(product, shop):
    """The limit on a file's size fails SQLite's writes as a full disk does. The log is a file too, and misses lines."""
    product.env["COUNTERSIGN_LEASE_SECONDS"] = "2"
    shop.open()
    shop.hold.touch()
    task, server = shop.approve(shop.start("A1")), psutil.Process(shop.server.pid)
    eventually(lambda: shop.ledger)
    server.rlimit(psutil.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    shop.hold.unlink()
    assert "disk" in eventually(lambda: health(product).json().get("detail"))
    eventually(lambda: "No worker" in product.command("status").stderr)  # Long after its lease has run out.
    server.rlimit(psutil.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    assert shop.operation(shop.wait(task))["state"] == "succeeded"
    assert (health(product).status_code, len(shop.ledger)) == (200, 1)
    assert "lost its worker" not in product.log and "move=doubt" not in product.log


def test_a_result_is_kept_while_postgresql_is_away(product, shop):
    with Postgres() as postgres:
        product.env.update(DATABASE_URL=postgres.new_database(), COUNTERSIGN_LEASE_SECONDS="2")
        shop.open()
        shop.hold.touch()
        task = shop.approve(shop.start("A1"))
        eventually(lambda: shop.ledger)
        postgres.stop()
        shop.hold.unlink()
        eventually(lambda: "tool=returned waits until it can be stored" in product.log)
        postgres.start()
        assert (shop.operation(shop.wait(task))["state"], len(shop.ledger)) == ("succeeded", 1)
        assert "lost its worker" not in product.log and "move=doubt" not in product.log


def test_a_reads_result_is_kept_if_postgresql_crashes_while_the_model_thinks(product, shop, provider):
    """The worker holds no connection meanwhile, so nothing tells it of the crash."""

    def crash_and_answer(_):
        postgres.restart()
        return answer("Done.")

    with Postgres() as postgres:
        postgres.query("ALTER SYSTEM SET wal_writer_delay = '10s'")  # A commit that did not wait is then lost.
        postgres.restart()
        product.env["DATABASE_URL"] = postgres.new_database()
        add_to_agents(product, READER)
        provider.script += [propose(call("look", {})), crash_and_answer]
        shop.open()
        task = shop.api.get(f"/tasks/{shop.wait(shop.start())}").json()
        assert [each["result"] for each in task["rounds"][0]["calls"]] == [{"ok": True, "data": "seen"}]


def test_through_pgbouncer_in_transaction_mode(deployed, shop, postgres):
    direct = deployed.env["DATABASE_URL"]
    with PgBouncer(postgres) as pooler:
        deployed.env["DATABASE_URL"] = pooler.in_front_of(direct)
        shop.open("--no-worker")
        task = shop.start("A1")
        with shop.api.stream("GET", f"/tasks/{task}/events") as events:
            shop.worker()
            assert any("awaiting_approval" in line for line in events.iter_lines())
        for each in [shop.approve(task), *(shop.start() for _ in range(10))]:
            shop.wait(each)
        assert (len(shop.ledger), deployed.command("verify").returncode) == (1, 0)
        env = deployed.env | {"DJANGO_SETTINGS_MODULE": "console.settings"}
        limits = subprocess.run([sys.executable, "-c", SHOW_LIMITS], env=env, capture_output=True, text=True)
        assert limits.stdout.split() == ["30s", "0"], limits.stderr
        assert "ERROR" not in deployed.log


def test_two_versions_of_a_tool_cancel_no_write(deployed, shop):
    shop.open("--no-worker")
    shop.worker()
    tasks = [shop.wait(shop.start(f"A{number}"), "awaiting_approval") for number in range(8)]
    agents = deployed.folder / "agents.py"
    agents.write_text(agents.read_text().replace("timeout=300", 'timeout=300, version="2"'))
    shop.worker()
    eventually(lambda: "Warning: Workers have different versions" in deployed.command("status").stdout)
    for task in [shop.approve(task) for task in tasks]:
        assert shop.operation(shop.wait(task))["state"] == "succeeded"
    assert len(shop.ledger) == 8


def test_one_agents_missing_key_stops_only_its_own_tasks(product, shop):
    keyless = 'Model("deepseek-flash", base_url=os.environ["PROVIDER_URL"], api_key_env="OTHER_KEY")'
    add_to_agents(product, f'other = Agent("other", model={keyless}, tools=[])')
    shop.open()
    assert "agent 'other' needs an API key in OTHER_KEY" in product.log
    shop.wait(shop.start())
    task = shop.wait(shop.api.post("/tasks", json={"agent": "other", "prompt": "Hi."}).json()["id"], "stopped")
    assert "OTHER_KEY is not set" in shop.api.get(f"/tasks/{task}").text


def test_an_old_sqlite_is_refused_at_the_start(product):
    old = "import sqlite3; sqlite3.sqlite_version, sqlite3.sqlite_version_info = '3.34.1', (3, 34, 1)"
    command = [sys.executable, "-c", f"{old}; from console.cli import main; main()", "serve", "--port", "0"]
    done = subprocess.run(command, env=product.env, capture_output=True, text=True, timeout=60)
    assert (done.returncode, "SQLite 3.34.1, and Countersign needs 3.35" in done.stderr) == (1, True)
