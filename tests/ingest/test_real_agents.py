"""Real frameworks, traced by their usual instrumentation and recorded by the proxy at once."""

import subprocess

import pytest

from loops.models import Task, ToolResult
from tests.docs.pages import ROOT
from tests.frameworks.stage import PYTHON
from tests.ingest.support import USAGE, as_json, assemble, outline, settle
from tests.support.provider import answer, call, propose

pytestmark = [pytest.mark.slow, pytest.mark.skipif(not PYTHON.exists(), reason="run 'make frameworks' first")]
ENVELOPE = {"id": "reply", "object": "chat.completion", "created": 1, "model": "some-model", "usage": USAGE}
CONVERSATION = [
    "system: Be brief.",
    "user: Where is P-7?",
    "track c7 -> P-7 is at the depot",
    "model: Found P-7.",
    "user: And P-8?",
    "track c8 -> P-8 is at the depot",
    "model: Found P-8.",
]


@pytest.mark.parametrize("framework", ["pydantic_ai", "langgraph", "openai_agents"])
def test_its_traces_and_its_requests_tell_the_same_conversation(dana, upstream, framework):
    for number in (7, 8):
        replies = propose(call("track", {"parcel": f"P-{number}"}, call_id=f"c{number}")), answer(f"Found P-{number}.")
        upstream.replies += [as_json(ENVELOPE | reply) for reply in replies]
    env = {
        "PROVIDER_URL": f"{dana.url}/agents/desk/v1",
        "COUNTERSIGN_TOKEN": dana.token,
        "OTEL_SERVICE_NAME": "desk",
        "OTEL_EXPORTER_OTLP_TRACES_ENDPOINT": f"{dana.url}/v1/traces",
        "OTEL_EXPORTER_OTLP_TRACES_HEADERS": f"Authorization=Bearer%20{dana.token}",
        "LANGSMITH_TRACING": "false",
    }
    subprocess.run(
        [PYTHON, "-B", "-m", "tests.frameworks.traced", framework], env=env, cwd=ROOT, check=True, timeout=180
    )
    settle()
    assemble()
    proxied, traced = Task.objects.order_by("origin")
    for task in (proxied, traced):
        assert outline(task) == CONVERSATION
        assert (task.agent, task.tokens, list(task.findings.values_list("rule"))) == ("desk", 400, [])
    assert traced.reference == "chat-1"
    assert not ToolResult.objects.filter(proposal__task=traced, seconds=None).exists()
