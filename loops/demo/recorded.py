"""A hand-written loop that ran elsewhere, as the proxy would have recorded it. The replies here are scripted.

The loop answers only the first call of each reply, which goes well until the model makes two.
"""

from typing import Any

from django.utils import timezone

from loops import ExternalAgent
from loops.actions import recording
from loops.core import jsontext
from loops.ingest.proxy.bodies import Ending
from loops.models import Account
from loops.providers.scripted import call, propose

SESSION = "DEMO-301"
_SKU = {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"]}
_ORDER = {"type": "object", "properties": {"order_id": {"type": "string"}}, "required": ["order_id"]}
_TOOLS = [
    {"type": "function", "function": {"name": "packing_list", "parameters": _ORDER}},
    {"type": "function", "function": {"name": "find_shelf", "parameters": _SKU}},
]
# The calls of each reply, and the one result that the loop sends back.
_ROUNDS: tuple[tuple[list[dict[str, Any]], dict[str, Any]], ...] = (
    ([call("packing_list", {"order_id": "A-1008"})], {"skus": ["A100", "B200"]}),
    ([call("find_shelf", {"sku": "A100"}), call("find_shelf", {"sku": "B200"})], {"aisle": 4, "shelf": "C"}),
)
_REFUSAL = "An assistant message with 'tool_calls' must be followed by tool messages responding to each 'tool_call_id'."


def run_example(account: Account) -> None:
    caller = recording.Caller(account, ExternalAgent("warehouse"))
    messages: list[dict[str, Any]] = [{"role": "user", "content": "Where do I pick the items for order A-1008?"}]
    for calls, result in _ROUNDS:
        reply = propose(*calls)
        _exchange(caller, messages, 200, reply)
        messages.append(reply["choices"][0]["message"])
        messages.append({"role": "tool", "tool_call_id": calls[0]["id"], "content": jsontext.dumps(result)})
    _exchange(caller, messages, 400, {"error": {"message": _REFUSAL, "type": "invalid_request_error"}})


def _exchange(caller: recording.Caller, messages: list[dict[str, Any]], status: int, reply: dict[str, Any]) -> None:
    body = jsontext.dumps({"model": "scripted", "messages": messages, "tools": _TOOLS})
    at = timezone.now()
    request = recording.read_request(caller, "chat/completions", body.encode())
    begun = recording.begin(caller, request, SESSION, at, patient=False)
    recording.finish(caller, request, begun, Ending(at, timezone.now(), status, jsontext.dumps(reply).encode()))
