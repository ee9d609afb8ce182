"""Send an agent's tool calls through Countersign's gate, where a person approves each write.

gate = Client("https://countersign.example.com", token, "desk")
told = gate.call("refund", {"order_id": "A1", "amount": 20}, session="ticket-7", call_id="call_a1")
"""

from countersign_client.clients import AsyncClient, Client
from countersign_client.errors import GateError, Pending
from countersign_client.functions import Accepted, Context, ToolError

__all__ = ["Accepted", "AsyncClient", "Client", "Context", "GateError", "Pending", "ToolError"]
