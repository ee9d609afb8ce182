"""The demo's agents."""

import os
from typing import Any

from loops import Agent, Budget, ExternalAgent, Model
from loops.demo import script, tools
from loops.demo.shop import CUSTOMER
from loops.providers import ScriptedModel

_INSTRUCTIONS = "You are the support assistant of a small shop. Look an order up before you change it. Be brief."

# A well-meant change. It mends one thing and breaks another, which the demo's eval suite shows.
_SECOND_INSTRUCTIONS = f"{_INSTRUCTIONS} {script.NO_CHANGE_OF_MIND} {script.DAMAGE_IN_FULL}"


def _demo_customer(user: str, given: dict[str, Any]) -> dict[str, Any]:
    """A real agent would check here that `user` may act for the customer that `given` names."""
    return {"customer_id": CUSTOMER}


def _agent(name: str, model: Model, instructions: str = _INSTRUCTIONS) -> Agent:
    reads: list[Any] = [tools.lookup_stock, tools.convert_length, tools.get_order]
    writes: list[Any] = [
        tools.refund_order,
        tools.cancel_order,
        tools.transfer_back,
        tools.send_email,
        tools.tag_ticket,
    ]
    return Agent(
        name,
        model=model,
        tools=[*reads, *writes],
        instructions=instructions,
        budget=Budget(requests=6),
        context=_demo_customer,
    )


# The example tasks belong to this one, so that they never cost anything.
offline = _agent("support", ScriptedModel(script.reply))
second = _agent("support-v2", ScriptedModel(script.reply), _SECOND_INSTRUCTIONS)
# It runs elsewhere: the Agents page shows how to call it. `serve --demo` gives it the scripted model as its upstream.
desk = ExternalAgent("desk", tools=list(offline.tools.values()), context=_demo_customer)
if os.environ.get("DEEPSEEK_API_KEY", "").strip():
    live = _agent("deepseek-support", Model("deepseek-flash"))
