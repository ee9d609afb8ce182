"""The TypeScript clients time out by a notification, and leave their stream open."""

import json
import shutil
import subprocess
from pathlib import Path
from unittest.mock import Mock

import pytest

from loops.actions import mcp_requests
from loops.models import GateCall, McpRequest, Operation
from tests.docs.pages import ROOT
from tests.gate.support import Desk, Shop
from tests.support.product import eventually

FRAMEWORKS = ROOT / ".venv/frameworks"
pytestmark = [pytest.mark.slow, pytest.mark.skipif(not FRAMEWORKS.exists(), reason="run 'make frameworks' first")]


@pytest.mark.parametrize("generation", ["sdk", "client"])
def test_a_retry_after_the_clients_own_timeout_is_no_second_refund(engine, live_server, monkeypatch, generation):
    shop, collect, answered = Shop().serve(), mcp_requests.collect, Mock()
    monkeypatch.setattr(mcp_requests, "collect", lambda *given: answered(call := collect(*given)) and call)
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with Desk(engine).with_worker() as desk:
        script = [shutil.which("node"), Path(__file__).with_name("timeout.mjs")]
        command = [*script, generation, f"{live_server.url}/agents/desk/mcp?wait=60", desk.token]
        with subprocess.Popen(command, env={"FRAMEWORKS": str(FRAMEWORKS)}, **pipes) as client:
            try:
                assert "timed out" in client.stdout.readline()
                eventually(McpRequest.objects.filter(is_cancelled=True).exists)
                desk.approve(eventually(GateCall.objects.first).pk)
                eventually(lambda: answered.called)  # The first request is answered, on a stream that nobody reads.
                assert not GateCall.objects.get().collected
                told = json.loads(client.communicate("again\n", timeout=120)[0])
            finally:
                client.kill()
    assert (told["data"], "joined" in told) == ({"refunded": "10"}, True)
    assert (Operation.objects.count(), len(shop.ledger), GateCall.objects.get().collected) == (1, 1, True)
