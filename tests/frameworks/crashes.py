"""SIGKILL after a refund has been paid and before its tool returns, then resume as the framework documents."""

import argparse
import os
import secrets
import signal
import tempfile
from pathlib import Path

from tests.frameworks.stage import Stage

DURABLE = ("langgraph", "pydantic_ai")
PLACES = ("without the gate", "tool here", "tool in the caller")


def payments_after_a_crash(stage, caller, place):
    """With the tool here, Countersign is killed as well as the agent."""
    order = secrets.token_hex(4)
    if place == "tool here":
        stage.plan("refund", {"order_id": order, "amount": 20})
    else:
        stage.plan("ship", {"order_id": order, "boxes": 1})

    def strike(moment, _):
        if moment == "after the bank pays":
            stage.bank.on_visit = lambda *_: None
            if place == "tool here":
                stage.product.kill()
            os.kill(caller.pid, signal.SIGKILL)

    stage.bank.on_visit = strike
    caller.start(order, gated=place != "without the gate")
    assert (caller.finish(), stage.paid(order)) == (-signal.SIGKILL, 1)
    if place == "tool here":
        stage.product.serve()
    caller.start(order, gated=place != "without the gate")
    told = caller.finish()
    assert place == "without the gate" or '"ok": true' in told, told
    return stage.paid(order)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=5)
    trials = parser.parse_args().trials
    with tempfile.TemporaryDirectory() as folder, Stage(Path(folder)) as stage:
        for framework in DURABLE:
            with stage.caller(framework) as caller:
                for place in PLACES:
                    twice = sum(payments_after_a_crash(stage, caller, place) > 1 for _ in range(trials))
                    print(f"{framework:<12} {place:<19} paid twice in {twice} of {trials}", flush=True)


if __name__ == "__main__":
    main()
