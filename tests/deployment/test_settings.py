import runpy
import sqlite3
from contextlib import closing

import httpx
import pytest
from django.core.exceptions import ImproperlyConfigured

from console.checks.deploy import check_deployment, has_wal_reset_bug
from console.settings import deployment


@pytest.mark.parametrize(
    ("variable", "value"),
    [
        ("DATABASE_URL", "mysql://app:hunter2@127.0.0.1/app"),
        ("DATABASE_URL", "postgresql://app:hunter2#x@127.0.0.1/app"),
        ("DATABASE_URL", "postgresql://app:12/hunter2@127.0.0.1/app"),
        ("DATABASE_URL", "postgresql://app:hunter2@127.0.0.1"),
        ("DATABASE_URL", "hunter2"),
        ("REDIS_URL", "127.0.0.1:6379"),
        ("REDIS_URL", "redis://:hunter2@127.0.0.1:port/0"),
        ("COUNTERSIGN_URL", "countersign.example.com"),
        ("COUNTERSIGN_WORKER_THREADS", "0.5"),
        ("COUNTERSIGN_TEAM_STORED_BYTES", "10GB"),
    ],
)
def test_a_bad_value_names_its_variable_and_no_password(monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    with pytest.raises(ImproperlyConfigured, match=variable) as raised:
        runpy.run_path(deployment.__file__)
    assert "hunter2" not in str(raised.value)


def test_the_deployment_check_is_clean_only_behind_tls_and_with_checkpoints(product):
    done = product.command("check", "--deploy", "--fail-level", "WARNING")
    assert (done.returncode, "security.W" in done.stderr, "No checkpoints" in done.stderr) == (1, True, True)
    product.env.update(COUNTERSIGN_URL="https://console.example.com", COUNTERSIGN_CHECKPOINT_FOLDER="checkpoints")
    product.env["DATABASE_URL"] = "postgresql://127.0.0.1:1/unused"  # This Python's SQLite may earn a warning.
    done = product.command("check", "--deploy", "--fail-level", "WARNING")
    assert (done.returncode, "lasting folder" in done.stderr) == (0, True), done.stderr


def test_the_deployment_check_names_each_agent_whose_writes_trust_any_context(engine, bank):
    engine.serve(*bank.tools, name="guarded", context=lambda user, given: given)
    engine.serve(bank.tools[0], name="reader")
    (warning,) = (message.msg for message in check_deployment() if message.id == "deploy.W003")
    assert "'shop'" in warning


def test_the_versions_of_sqlite_that_can_corrupt_a_database():
    flawed = [(3, 35, 0), (3, 44, 5), (3, 45, 0), (3, 50, 6), (3, 51, 0), (3, 51, 2)]
    mended = [(3, 44, 6), (3, 50, 7), (3, 51, 3), (3, 53, 0)]
    assert [version for version in flawed + mended if has_wal_reset_bug(version)] == flawed


def test_sqlite_waits_for_the_disk_on_macos_too():
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(deployment.database_settings("")["OPTIONS"]["init_command"])
        assert database.execute("PRAGMA fullfsync").fetchone() == (1,)


@pytest.mark.parametrize("trusted", ["", "127.0.0.1"])
def test_signing_in_behind_a_tls_proxy(product, trusted):
    product.env.update(COUNTERSIGN_URL="https://console.example.com", COUNTERSIGN_TRUSTED_PROXY=trusted)
    product.serve("--no-worker")
    product.add_user("demo", "admin")
    with httpx.Client(base_url=product.url, headers={"Host": "console.example.com"}, trust_env=False) as proxy:
        form = proxy.get("/login/", headers={"X-Forwarded-Proto": "https"})
        assert "max-age" in form.headers["Strict-Transport-Security"]
        token = form.cookies["csrftoken"]
        fields = {"username": "demo", "password": product.PASSWORD, "csrfmiddlewaretoken": token}
        browser = {"Origin": "https://console.example.com", "Cookie": f"csrftoken={token}"}
        signed_in = proxy.post("/login/", data=fields, headers=browser)
        assert any("sessionid" in each and "Secure" in each for each in signed_in.headers.get_list("Set-Cookie"))
        assert proxy.get("/login/", headers={"X-Forwarded-Proto": "http"}).status_code == (301 if trusted else 200)
        assert proxy.get("/login/", headers={"Host": "other.example.com"}).status_code == 400
        assert proxy.get("/healthz", headers={"Host": "other.example.com"}).status_code == 200


def test_check_says_when_it_has_no_agents_to_check(product):
    done = product.command("check")
    assert (done.returncode, "no agents were checked" in done.stderr) == (0, True)
