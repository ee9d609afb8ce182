import re
import subprocess
import sys

import httpx

from tests.docs.pages import ROOT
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
