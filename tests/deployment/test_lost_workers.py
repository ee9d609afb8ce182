"""A task that kills its worker is stopped, and no other."""

import os
import signal

from tests.support.provider import answer, call, propose

AGENTS = '''
import os, time
from pathlib import Path
from loops import Agent, Model, read_tool

@read_tool(timeout=300)
def look(kind: str) -> str:
    """It notes each process that enters it, and goes on only when the file `hold` is gone."""
    with open(kind, "a") as entries:
        print(os.getpid(), file=entries)
    while kind == "poison" and len(entered("slow")) < len(entered("poison")):
        time.sleep(0.02)
    if kind == "poison":
        os._exit(9)
    while Path("hold").exists():
        time.sleep(0.02)
    return "found"

def entered(kind):
    return Path(kind).read_text().split()

shop = Agent("shop", model=Model("deepseek-flash", base_url=os.environ["PROVIDER_URL"]), tools=[look])
'''


def look_then_answer(request):
    last = request["messages"][-1]
    return propose(call("look", {"kind": last["content"]})) if last["role"] == "user" else answer("Done.")


def test_only_the_task_at_fault_is_stopped_and_it_can_be_retried(product, provider, shop):
    def entered(kind):
        return (product.folder / kind).read_text().split()

    product.write_agents(AGENTS, provider)
    product.env["COUNTERSIGN_LEASE_SECONDS"] = "1"
    provider.fallback = look_then_answer
    for name in ("hold", "slow", "poison"):
        (product.folder / name).touch()
    shop.open("--no-worker")
    slow, poison = shop.start("slow"), shop.start("poison")
    assert [product.spawn("worker").wait(120) for _ in range(2)] == [9, 9]

    survivor = product.spawn("worker")
    stopped = shop.api.get(f"/tasks/{shop.wait(poison, 'stopped')}").json()
    assert (stopped["stop_reason"], "exit status 9" in stopped["detail"]) == ("internal_error", True)
    assert survivor.poll() is None

    # The neighbour runs alone too. To be killed from outside, together with its worker, is no fault of its own.
    assert str(survivor.pid) not in entered("slow")
    os.killpg(survivor.pid, signal.SIGKILL)
    shop.hold.unlink()
    product.spawn("worker")
    shop.wait(slow)
    shop.api.post(f"/tasks/{poison}/retry").raise_for_status()
    shop.wait(poison)
    assert product.command("verify").returncode == 0
