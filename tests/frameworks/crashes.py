"""SIGKILL after a refund has been paid and before its tool returns, then resume as the framework documents."""

import argparse
import os
import secrets
import signal
import tempfile
import threading
from contextlib import ExitStack
from pathlib import Path

from tests.frameworks import shop
from tests.frameworks.stage import Stage
from tests.support.product import eventually

DURABLE = ("langgraph", "pydantic_ai")  # These resume a crashed run by themselves, so they can be tried with no gate.


def recipes_payments(stage, caller, *, gated):
    """The tool is in the agent's process, with a released recipe or with no gate. The stage approves everything."""
    order = secrets.token_hex(4)
    stage.plan("ship", {"order_id": order, "boxes": 1})

    def strike(moment, _):
        if moment == "after the bank pays":
            stage.bank.on_visit = lambda *_: None
            os.kill(caller.pid, signal.SIGKILL)

    stage.bank.on_visit = strike
    caller.start(order, gated=gated)
    assert (caller.finish(), stage.paid(order)) == (-signal.SIGKILL, 1)
    caller.start(order, gated=gated)
    told = caller.finish()
    assert not gated or '"ok": true' in told, told
    return stage.paid(order)


def adapters_payments(stage, agents, tool, while_down=lambda: None):
    """Count each agent's payments. `ship` runs in the agent. `refund` runs in Countersign, which is killed as well.

    The bank keeps every payer waiting until all have paid, so that one crash serves for all the agents.
    """
    tickets = {agent: secrets.token_hex(4) for agent in agents}
    killed = threading.Event()
    stage.bank.on_visit = lambda moment, _: moment == "after the bank pays" and killed.wait(120)
    for agent, ticket in tickets.items():
        assert agent.write(ticket, f"{tool} {ticket}", "first") == shop.WAITING
    requests = [shop.decide(stage, ticket) for ticket in tickets.values()]
    for agent, ticket in tickets.items():
        agent.send("resume_twice", ticket)
    eventually(lambda: all(stage.paid(ticket) for ticket in tickets.values()))
    for agent in agents:
        agent.kill()
    if tool == "refund":
        stage.product.kill()
    killed.set()
    if tool == "refund":
        while_down()
        stage.product.serve()

    for agent, ticket in tickets.items():
        agent.start()
        assert agent.write(ticket, f"{tool} {ticket}", "first") in (shop.WAITING, None)  # It is delivered again.
    for request, (agent, ticket) in zip(requests, tickets.items(), strict=True):
        shop.wait_for(stage, request, "unknown")
        found = {"happened": True, "evidence": "It is in the ledger."}
        assert stage.api.post(f"/operations/{request}/settle", json=found).is_success
        answered, said = agent.do("follow")
        assert (answered, shop.told(said)[0]["ok"], shop.requests_of(stage, ticket)) == (ticket, True, [])
    return [stage.paid(ticket) for ticket in tickets.values()]


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    trials = parser.parse_args().trials

    def say(framework, place, payments):
        print(f"{framework:<14} {place:<19} paid twice in {sum(each > 1 for each in payments)} of {trials}", flush=True)

    with ExitStack() as stack:
        folder = Path(stack.enter_context(tempfile.TemporaryDirectory()))
        stage = stack.enter_context(Stage(folder, approves_everything=False))
        for framework in DURABLE:
            with stage.caller(framework) as caller:
                say(
                    framework, "without the gate", [recipes_payments(stage, caller, gated=False) for _ in range(trials)]
                )
        stage.provider.fallback = shop.model
        agents = [stack.enter_context(shop.hosted(stage, name)) for name in shop.ADAPTERS]
        for agent in agents:
            agent.start()
        for tool, place in (("refund", "tool here"), ("ship", "tool in the caller")):
            counts = [adapters_payments(stage, agents, tool) for _ in range(trials)]
            for agent, payments in zip(agents, zip(*counts, strict=True), strict=True):
                say(agent.name, place, payments)


if __name__ == "__main__":
    main()
