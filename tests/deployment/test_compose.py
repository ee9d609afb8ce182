"""No Docker engine is needed: the file's own commands and variables run as plain processes on loopback."""

import json
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

import pytest

from tests.support.product import eventually
from tests.support.servers import Redis, program

ROOT = Path(__file__).parents[2]
REQUIRED = ["COUNTERSIGN_URL", "COUNTERSIGN_SECRET_KEY", "POSTGRES_PASSWORD", "REDIS_PASSWORD"]


def configure(folder, variables):
    shutil.copy(ROOT / "docker-compose.yml", folder)
    (folder / ".env").write_text("".join(f"{name}={value}\n" for name, value in variables.items()))
    command, env = [program("docker-compose"), "config", "--format", "json"], {"HOME": str(folder)}
    return subprocess.run(command, cwd=folder, env=env, capture_output=True, text=True)


@pytest.mark.parametrize("missing", REQUIRED)
@pytest.mark.slow
def test_no_secret_has_a_default(tmp_path, missing):
    done = configure(tmp_path, {name: "x" for name in REQUIRED if name != missing})
    assert done.returncode
    assert missing in done.stderr


def test_the_services_work_together(product, shop, postgres, provider):
    redis = Redis()
    values = [product.url, "0123456789abcdef" * 4, postgres.password, redis.password]
    text = configure(product.folder, dict(zip(REQUIRED, values, strict=True))).stdout
    on_loopback = {
        "postgres:5432/countersign": postgres.new_database().partition("@")[2],
        "redis:6379": f"127.0.0.1:{redis.port}",
        "/agents/agents.py": product.env.pop("COUNTERSIGN_AGENTS"),
        '"0.0.0.0"': '"127.0.0.1"',
        '"8000"': f'"{product.port}"',
        ":8000/": f":{product.port}/",
        '"5432"': f'"{postgres.port}"',
        '"6379"': f'"{redis.port}"',
    }
    for in_a_container, here in on_loopback.items():
        assert in_a_container in text
        text = text.replace(in_a_container, here)
    services = json.loads(text)["services"]

    def start(name):
        product.env.update(services[name]["environment"])
        return product.spawn(*services[name]["command"])

    def healthy(name):
        _, tool, *words = services[name]["healthcheck"]["test"]
        ours = Path(sys.executable).with_name(tool)
        command = [ours if ours.exists() else program(tool), *words]
        return not subprocess.run(
            command, env=product.env | services[name]["environment"], capture_output=True
        ).returncode

    tool, *flags = services["redis"]["command"]
    redis._command = lambda: [program(tool), *flags, "--bind", "127.0.0.1", "--port", redis.port]
    with redis:
        assert start("migrate").wait(120) == 0
        assert [healthy(name) for name in ("postgres", "redis", "web", "worker")] == [True, True, False, False]
        start("web"), start("worker")
        eventually(lambda: healthy("web") and healthy("worker"))
        product.add_user("demo", "operator", "approver")
        shop.api = product.api("demo")
        shop.wait(shop.approve(shop.start("A1")))
    assert len(shop.ledger) == 1


@pytest.mark.slow
def test_the_build_context_is_enough_for_a_whole_wheel(tmp_path):
    pytest.importorskip("hatchling")
    for line in (ROOT / ".dockerignore").read_text().splitlines():
        if line.startswith("!"):
            (shutil.copytree if (ROOT / line[1:]).is_dir() else shutil.copy)(ROOT / line[1:], tmp_path / line[1:])
    build = [sys.executable, "-m", "build", "--wheel", "--no-isolation"]
    subprocess.run(build, cwd=tmp_path, check=True, capture_output=True)
    with zipfile.ZipFile(next((tmp_path / "dist").glob("*.whl"))) as wheel:
        assert {"console/templates/base.html", "console/static/css/base.css"} <= set(wheel.namelist())
