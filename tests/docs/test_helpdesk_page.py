import re
import subprocess
import sys

import httpx
from PIL import Image

from tests.docs.pages import ROOT, python_of
from tests.providers.loopback import data
from tests.support.product import eventually, free_port
from tests.support.provider import answer, call, propose
from tests.support.receiver import SECRET


def test_the_helpdesk_starts_a_task_and_hears_how_it_ended(product, provider):
    page, port = (ROOT / "docs/helpdesk.md").read_text(), free_port()
    files = dict(re.findall(r"```python\n# (\S+)\n(.*?)```", page, re.DOTALL))
    model = 'Model("deepseek-flash")'
    assert model in files["my_agents.py"]
    product.write_agents(files["my_agents.py"].replace(model, f'{model[:-1]}, base_url="{provider.url}")'), provider)
    provider.script += [
        propose(call("refund_order", {"order_id": "A-1001", "amount": 49})),
        answer("I have refunded $49."),
    ]
    product.env.update(COUNTERSIGN_WEBHOOK_URLS=f"http://127.0.0.1:{port}/", COUNTERSIGN_WEBHOOK_SECRET=SECRET)
    product.add_user("helpdesk", "operator")
    product.add_user("me", "approver")
    product.env["TOKEN"] = product.command("token", "helpdesk").stdout.strip()
    product.serve()

    notes = product.folder / "notes"
    with notes.open("w") as output:
        command = [sys.executable, "-u", "-c", files["helpdesk.py"].replace("9000", str(port))]
        product.processes.append(subprocess.Popen(command, env=product.env, stdout=output, start_new_session=True))
    eventually(notes.read_text)
    me = product.api("me")
    [operation] = me.get("/operations").json()["items"]
    assert operation["context"] == {"customer_id": "C-7"} and "C-7" not in str(provider.requests)
    me.post(f"/operations/{operation['id']}/approve", json={"digest": operation["digest"]}).raise_for_status()
    eventually(lambda: "draft reply" in notes.read_text())

    promised = re.search(r"```text\n(.*?)```", page, re.DOTALL)[1]
    assert notes.read_text() == promised.replace("http://127.0.0.1:8000", product.url).replace(
        "op_...", operation["id"]
    )
    assert httpx.post(f"http://127.0.0.1:{port}/", json={}, trust_env=False).status_code == 401


def claude(block, stop, *pieces):
    """A Messages stream. A function among the pieces is called."""
    yield data({"type": "content_block_start", "index": 0, "content_block": block})
    for piece in pieces:
        if callable(piece):
            piece()
        else:
            yield data({"type": "content_block_delta", "index": 0, "delta": piece})
    yield data({"type": "message_delta", "delta": {"stop_reason": stop}})


def test_the_live_chat_goes_as_it_is_printed(product, provider):
    page, notes = (ROOT / "docs/helpdesk.md").read_text(), product.folder / "notes"
    agents, _, more_agents, chat = python_of("docs/helpdesk.md")
    on_loopback = f'base_url="{provider.url}", api_key_env="DEEPSEEK_API_KEY", profile='
    agents = agents.replace('"deepseek-flash"', f'"deepseek-flash", base_url="{provider.url}"')
    product.write_agents(agents + more_agents.replace("profile=", on_loopback), provider)
    refund = {"type": "tool_use", "id": "a", "name": "refund_order", "input": {"order_id": "A-1001", "amount": 49}}
    words = {"text": "Glad it works."}, lambda: eventually(lambda: "(typing)" in notes.read_text())
    provider.script += [
        claude(refund, "tool_use"),
        claude({"type": "text"}, "end_turn", *words, {"text": " Nothing was refunded."}),
    ]
    product.add_user("helpdesk", "operator")
    product.env["TOKEN"] = product.command("token", "helpdesk").stdout.strip()
    product.serve()
    Image.new("RGB", (8, 8)).save(product.folder / "keyboard.png")

    with notes.open("w") as output:
        options = {"env": product.env | {"COUNTERSIGN_URL": product.url}, "cwd": product.folder, "stdout": output}
        program = subprocess.Popen(
            [sys.executable, "-u", "-c", chat], stdin=subprocess.PIPE, start_new_session=True, **options
        )
    product.processes.append(program)
    printed = []
    with program.stdin as keyboard:
        for line in re.findall(r"```text\n(.*?)```", page, re.DOTALL)[1].splitlines():
            if line.startswith("> "):
                keyboard.write(f"{line[2:]}\n".encode())
                keyboard.flush()
            else:
                printed.append(line)
                eventually(lambda: notes.read_text().count(printed[-1]) >= printed.count(printed[-1]))
    said = [[block["type"] for block in message["content"]] for message in provider.requests[1]["messages"]]
    assert said == [["text"], ["tool_use"], ["tool_result", "image"], ["text"], ["text"]]
