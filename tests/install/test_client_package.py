"""The Python client as people install it: on its own, into a fresh environment, far from this checkout."""

import json
import subprocess
import sys

import pytest

from tests.gate.support import Desk, Shop
from tests.install.test_install import PIP, ROOT, as_git_url, copy_source, run

# It ships a parcel, with values that only pydantic would know how to write, and there is no pydantic here.
AGENT = """
import dataclasses, datetime, decimal, json, sys
from importlib.metadata import distributions
from countersign_client import Client

@dataclasses.dataclass
class Label:
    price: decimal.Decimal
    day: datetime.date

def ship(ctx, order_id, boxes):
    return Label(decimal.Decimal("4.50") * boxes, datetime.date(2030, 1, 2))

messages = [{"role": "user", "content": "Ship it.", "photo": b"\\xff"}]
with Client(*sys.argv[1:], "desk") as gate:
    told = gate.call("ship", {"order_id": "A1", "boxes": 2}, session=7, call_id="1", run=ship, messages=messages)
print(json.dumps({"told": told, "installed": [each.name for each in distributions()]}))
"""
WITH_HTTPX = {"anyio", "certifi", "h11", "httpcore", "httpx", "idna", "sniffio", "typing_extensions"}


@pytest.mark.slow
def test_it_installs_from_a_git_url_with_only_httpx_and_runs_a_write(tmp_path, engine, live_server):
    source, environment = tmp_path / "source", tmp_path / "environment"
    copy_source("clients/python", source)
    package = f"{as_git_url(source, tmp_path)}#subdirectory=clients/python"
    run(sys.executable, "-m", "venv", "--without-pip", environment)
    run(*PIP, "--python", environment, "install", "--no-compile", "--constraint", ROOT / "constraints.txt", package)

    ship = Shop().serve().tools[-1]
    del ship.hooks["approvals"]
    ship.approvals(lambda order_id, boxes: 0)
    with Desk(engine).with_worker() as desk:
        command = [environment / "bin/python", "-I", "-c", AGENT, live_server.url, desk.token]
        said = json.loads(subprocess.check_output(command, timeout=120))
    assert said["told"] == {"ok": True, "data": {"price": "9.00", "day": "2030-01-02"}}
    assert set(said["installed"]) - WITH_HTTPX == {"countersign-client"}
