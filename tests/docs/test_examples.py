"""The examples of the README, of policy and of traces."""

import json

import pytest

from tests.docs.pages import blocks_of, python_of
from tests.docs.terminal import Terminal
from tests.support.product import eventually
from tests.support.users_pytest import run_pytest

PAYMENTS = """
def refund(order_id, amount, idempotency_key):
    return {"order": order_id, "amount": amount, "key": idempotency_key}
"""
INSTRUMENTED = """
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider
from opentelemetry.sdk.trace.export import SimpleSpanProcessor

provider = TracerProvider()
provider.add_span_processor(SimpleSpanProcessor(OTLPSpanExporter()))
attributes = {"gen_ai.operation.name": "chat", "gen_ai.output.messages": %r}
provider.get_tracer("agent").start_span("chat", attributes=attributes).end()
"""


def test_the_readme_gates_a_refund(product):
    declaration, calling = python_of("README.md")
    terminal = Terminal(product)
    terminal.save("payments.py", PAYMENTS)
    product.write_agents(declaration)
    product.add_user("me", "approver")
    product.add_user("desk-service", "operator")
    token = product.command("token", "desk-service", "--agent", "desk").stdout.strip()
    product.serve()
    terminal.save("outside.py", f"import json\ntoken = {token!r}\n{calling}\nprint(json.dumps(result))")
    script, printed = terminal.start("python outside.py")

    api = product.api("me")
    [operation] = eventually(lambda: api.get("/operations").json()["items"])
    assert script.poll() is None
    api.post(f"/operations/{operation['id']}/approve", json={"digest": operation["digest"]}).raise_for_status()
    assert script.wait(60) == 0, printed()
    assert json.loads(printed()) == {"ok": True, "data": {"order": "A-1001", "amount": "20", "key": operation["id"]}}


@pytest.mark.slow
def test_the_policy_passes_its_own_tests(tmp_path):
    done = run_pytest(tmp_path, "\n\n".join(python_of("docs/policy.md")))
    assert "3 passed" in done.stdout, done.stdout


def test_the_variables_send_an_exporters_traces(product):
    product.add_user("service", "operator")
    product.env["COUNTERSIGN_TOKEN"] = product.command("token", "service").stdout.strip()
    product.serve()
    terminal = Terminal(product)
    reply = [{"role": "assistant", "parts": [{"type": "text", "content": "Hello."}]}]
    terminal.save("outside.py", INSTRUMENTED % json.dumps(reply))
    assert terminal.run(f"{blocks_of('docs/recording.md', 'sh')[0]}python outside.py") == ""

    api = product.api("service")
    [task] = eventually(lambda: api.get("/tasks").json()["items"])
    assert (task["agent"], task["status"]) == ("desk", "recorded")
    assert api.get(f"/tasks/{task['id']}").json()["rounds"][0]["content"] == "Hello."
