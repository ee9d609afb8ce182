"""The advice of the API page and the Agents page, followed on the demo."""

import re
import shlex
import subprocess
import sys

import httpx
from playwright.sync_api import expect

from tests.support.product import eventually

_AFTER_THE_PROXYS_LINES = """
stream = client.chat.completions.create(model="scripted", messages=messages, stream=True)
print("Streamed", next(stream).choices[0].delta.tool_calls[0].function.name)
"""
_A_TRACED_AGENT = """
from opentelemetry.exporter.otlp.proto.http.trace_exporter import OTLPSpanExporter
from opentelemetry.sdk.trace import TracerProvider

span = TracerProvider().get_tracer("test").start_span("step")
span.end()
print(OTLPSpanExporter().export([span]))
"""


def test_both_ways_to_a_token_work_on_the_demo_and_a_wrong_folder_gets_no_database(product, sign_in):
    product.from_nothing = True
    product.serve("--demo")
    refused = product.command("token", "demo")
    assert (refused.returncode, "There is no Countersign data" in refused.stderr) == (1, True)
    assert not (product.folder / "data" / "countersign.sqlite3").exists()

    page = sign_in(product.url, "demo", re.search(r"password (\w+)", product.log)[1])
    page.goto("/api/")
    command = page.locator(".page-header code").first.inner_text()
    by_command = subprocess.run(command, shell=True, env=product.env, capture_output=True, text=True).stdout.strip()
    page.get_by_role("link", name="Issue one on your account's page").click()
    page.get_by_label("Name").fill("trying it")
    page.get_by_role("button", name="Issue token").click()
    by_page = page.locator("#secret").inner_text()
    for token in (by_command, by_page):
        headers = {"Authorization": f"Bearer {token}"}
        assert httpx.get(f"{product.url}/api/v1/tasks", headers=headers, trust_env=False).status_code == 200
    page.reload()
    expect(page.get_by_role("alert")).to_contain_text("A token has been issued since")
    expect(page.get_by_role("button", name="Revoke")).to_have_count(2)
    _the_connect_lines_work_as_they_are_copied(product, page)


def _the_connect_lines_work_as_they_are_copied(product, page):
    def copied(title):
        button = page.locator("#connect-desk").get_by_role("button", name=f"Copy: {title}")
        button.click()
        expect(button).to_have_text("Copied")
        return page.evaluate("navigator.clipboard.readText()")

    page.context.grant_permissions(["clipboard-read", "clipboard-write"])
    page.goto("/agents/")
    page.locator("#connect-desk summary").click()
    recording = copied("Record its requests to the model") + _AFTER_THE_PROXYS_LINES
    program = "\n".join([copied("Gate its calls from Python"), recording, _A_TRACED_AGENT])
    script = [copied(title) for title in ("Make a token", "Or from any language", "Record its traces")]
    script.append(shlex.join([sys.executable, "-c", program]))
    shell = {"PATH": product.env["PATH"], "no_proxy": "*", "DATABASE_URL": "postgres://127.0.0.1:1/not_the_demo"}
    done = subprocess.run(["bash", "-ec", "\n".join(script)], env=shell, capture_output=True, text=True, timeout=300)
    assert done.returncode == 0, done.stderr
    for sign in ('"outcome": "succeeded"', "{'ok': True", "name='get_order'", "Streamed get_order", "Result.SUCCESS"):
        assert sign in done.stdout, done.stdout + done.stderr
    eventually(lambda: "Where is order A-1003?" in page.request.get("/tasks/?agent=desk").text())
