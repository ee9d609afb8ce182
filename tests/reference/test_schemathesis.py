"""Requests generated from the OpenAPI document, against the real program."""

import os
import subprocess
import sys
from pathlib import Path

import pytest

from tests.support.product import eventually
from tests.support.provider import answer, call, propose

AGENTS = """
import os
from loops import Agent, Model, write_tool

@write_tool
def refund(amount: int) -> str:
    return "done"

shop = Agent("shop", model=Model("deepseek-flash", base_url=os.environ["PROVIDER_URL"]), tools=[refund])
"""
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"
# Generated names match nothing, so a second run is given real ones, and reaches the code behind each 404.
HOOKS = """
import schemathesis

@schemathesis.hook
def before_call(context, case, kwargs):
    for given in (case.path_parameters, case.body):
        if isinstance(given, dict):
            given.update({{name: value for name, value in {real}.items() if name in given}})
"""


@pytest.mark.slow
def test_no_request_gets_a_5xx_or_an_answer_that_the_document_does_not_describe(request, provider):
    product = request.getfixturevalue("deployed" if os.environ.get("TEST_DATABASE_URL") else "product")
    product.write_agents(AGENTS, provider)
    product.add_user("dana", "developer", "approver")
    product.serve()
    api = product.api("dana")
    provider.script += [answer("Hello."), propose(call("refund", {"amount": 1}))]
    task = api.post("/tasks", json={"agent": "shop", "prompt": "Hello."}).json()
    eventually(lambda: provider.requests)
    api.post("/tasks", json={"agent": "shop", "prompt": "Refund."})
    [operation] = eventually(lambda: api.get("/operations").json()["items"])
    real = {"agent": "shop", "task_id": task["id"], "operation_id": operation["id"], "digest": operation["digest"]}
    (product.folder / "real_names.py").write_text(HOOKS.format(real=real))

    command = [Path(sys.executable).with_name("schemathesis"), "run", f"{product.url}/api/v1/openapi.json"]
    command += ["--url", product.url, "--header", f"Authorization: {api.headers['Authorization']}"]
    command += ["--checks", CHECKS, "--phases", "coverage,fuzzing", "--max-examples", "15", "--seed", "1"]
    command += ["--request-timeout", "120", "--suppress-health-check", "too_slow"]  # Speed is not what this tests.
    for hooks in ({}, {"SCHEMATHESIS_HOOKS": "real_names", "PYTHONPATH": str(product.folder)}):
        options = {"env": product.env | hooks, "cwd": product.folder, "capture_output": True, "text": True}
        done = subprocess.run(command, timeout=600, **options)
        assert done.returncode == 0, done.stdout + done.stderr + product.log[-3000:]
    assert len(api.get("/tasks").json()["items"]) > 2 and "Traceback" not in product.log
