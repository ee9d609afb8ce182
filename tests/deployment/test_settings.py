import runpy

import httpx
import pytest
from django.core.exceptions import ImproperlyConfigured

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


def test_the_deployment_check_is_clean_only_behind_tls(product):
    assert product.command("check", "--deploy", "--fail-level", "WARNING").returncode == 1
    product.env["COUNTERSIGN_URL"] = "https://console.example.com"
    done = product.command("check", "--deploy", "--fail-level", "WARNING")
    assert done.returncode == 0, done.stderr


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
