"""Send an agent's tool calls through the gate. This package imports no Django.

    gate = Client("https://countersign.example.com", token, "desk")
    told = gate.call("refund", {"order_id": "A1", "amount": 20}, session="ticket-7", call_id="3-call_a1")

docs/gate.md is the manual.
"""

from loops.client.clients import AsyncClient, Client
from loops.client.steps import GateError, Pending

__all__ = ["AsyncClient", "Client", "GateError", "Pending"]
