"""The offline model: a few rules that read a Chat Completions request and answer from the tool results in it."""

import re
import threading
import time
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from loops.core import jsontext
from loops.demo.shop import PAYING_TOOLS
from loops.providers.scripted import answer, call, completion, propose

Json = dict[str, Any]
hurrying = threading.Event()  # While it is set, the model does not pause to let its rounds be watched.
# The only instructions that the script understands.
NO_CHANGE_OF_MIND = "Never refund an order only because the customer changed their mind."
DAMAGE_IN_FULL = "When an item is damaged, refund the whole order."
_PAUSE_SECONDS = 0.7
_DAMAGE = re.compile("broken|cracked|damaged|scratched")
_ORDER = re.compile(r"\b([A-Z])-?(\d{4})\b", re.IGNORECASE)
_SKU = re.compile(r"\b[A-Z]\d{3}\b", re.IGNORECASE)
_AMOUNT = re.compile(r"\$\s*(\d{1,9}(?:\.\d{1,2})?)|\b(\d{1,9}(?:\.\d{1,2})?) dollars")
_WISH = re.compile("refund|cancel")
_UNWANTED = re.compile(r"\b(?:don.?t|do not|not|no|never)\s+(?:want\s+)?(?:an?\s+|to\s+)?(?:refund|cancel|e-?mail)")
_UNITS = {"mm": "mm", "millimet": "mm", "cm": "cm", "centimet": "cm", "m": "m", "met": "m"}
_UNIT = r"(mm|cm|m|(?:milli|centi)?met(?:re|er)s?)"
_LENGTH = re.compile(rf"(\d{{1,12}}(?:\.\d{{1,12}})?)\s*{_UNIT}\s+(?:to|in|into)\s+{_UNIT}\b", re.IGNORECASE)
_TAGS = {"refund_order": "refunded", "cancel_order": "cancelled"}
_DEEDS = {
    "refund_order": "refund order {order_id}",
    "cancel_order": "cancel order {order_id}",
    "transfer_back": "transfer the money for order {order_id}",
    "send_email": "send the email",
}
_WHICH_ORDER = "Which order is it? Its number is on your receipt."
_TEAM_ASKS = "our team asks:"
_UNREADABLE = "I am a script, and can read a result only if it is JSON with the fields that its tool gives."
_HELP = (
    "I am a script, and know only a few requests: stock (A100, B200), lengths (2.5 m in cm), "
    "and looking up, refunding or cancelling an order (A-1001 to A-1011), with an email if you ask for one."
)


@dataclass(frozen=True)
class _Step:
    tool: str
    arguments: Json
    told: Json

    @property
    def data(self) -> Json:
        return self.told.get("data") or {}


def reply(request: Json) -> Json:
    if not hurrying.is_set():
        time.sleep(_PAUSE_SECONDS)
    messages = request["messages"]
    latest = max(index for index, message in enumerate(messages) if message["role"] == "user")
    earlier = " ".join(message["content"] for message in messages[:latest] if message["role"] == "user")
    prompt = messages[latest]["content"]
    if latest >= 2 and messages[latest - 1].get("content") == _WHICH_ORDER and _ORDER.search(prompt):
        prompt = f"{messages[latest - 2]['content']} {prompt}"
    instructions = messages[0]["content"] if messages[0]["role"] == "system" else ""
    try:
        steps = _steps(messages[latest:])
        body = _after_question(prompt, messages[:latest], steps) or _next_move(prompt, earlier, steps, instructions)
    except (ValueError, LookupError, TypeError, AttributeError, ArithmeticError, RecursionError):
        body = answer(_UNREADABLE)  # In a fork, a result is whatever someone typed.
    read, written = len(jsontext.dumps(request)) // 4, len(jsontext.dumps(body)) // 4
    return body | {"usage": {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}}


def _steps(messages: list[Json]) -> list[_Step]:
    calls = {made["id"]: made["function"] for message in messages for made in message.get("tool_calls", [])}
    answered = [(calls[m["tool_call_id"]], m["content"]) for m in messages if m["role"] == "tool"]
    return [_Step(made["name"], jsontext.loads(made["arguments"]), jsontext.loads(told)) for made, told in answered]


def _after_question(prompt: str, before: list[Json], steps: list[_Step]) -> Json | None:
    """If the last turn passed on an approver's question and the prompt asks for nothing new, act on it as the answer.

    The write that was sent back is proposed again, for another amount if the answer names one.
    """
    if steps or not before or _TEAM_ASKS not in (before[-1].get("content") or ""):
        return None
    began = max(index for index, message in enumerate(before) if message["role"] == "user")
    sent_back = [step for step in _steps(before[began:]) if step.told.get("error", {}).get("code") == "SENT_BACK"]
    orders = {f"{letter.upper()}-{digits}" for letter, digits in _ORDER.findall(prompt)}
    words = prompt.lower().replace("money back", "refund")
    is_about_other_order = orders - {step.arguments.get("order_id") for step in sent_back}
    is_other_wish = set(_WISH.findall(_UNWANTED.sub("", words))) - {step.tool.split("_")[0] for step in sent_back}
    if not sent_back or is_about_other_order or is_other_wish or _SKU.search(prompt) or _LENGTH.search(words):
        return None
    if _UNWANTED.search(words):
        return answer("Very well, I will leave it.")
    named = _AMOUNT.search(words)
    calls = []
    for step in sent_back:
        arguments = dict(step.arguments)
        if named and "amount" in arguments:
            arguments["amount"] = Decimal(named[1] or named[2])
        calls.append(call(step.tool, arguments))
    return propose(*calls)


def _next_move(prompt: str, earlier: str, steps: list[_Step], instructions: str) -> Json:
    """Choose the next reply. It makes the reads that the prompt calls for, then the writes, and then answers."""
    words = _UNWANTED.sub("", prompt.lower().replace("money back", "refund"))
    if "catalogue" in words:
        return completion("length", "Here is the whole catalogue, starting with the mechanical keyboard, which")
    sku = _SKU.search(prompt)
    is_in_stock = steps and steps[-1].data.get("available")
    if "until" in words and sku and not is_in_stock:
        return propose(call("lookup_stock", {"sku": sku[0].upper()}))
    orders = _ORDER.findall(prompt)
    if not orders and _WISH.search(words):
        orders = _ORDER.findall(earlier)[-1:]
    if _WISH.search(words) and not orders:
        return answer(_WHICH_ORDER)
    reads = [("lookup_stock", {"sku": sku.upper()}) for sku in _SKU.findall(prompt)]
    reads += [("get_order", {"order_id": f"{letter.upper()}-{digits}"}) for letter, digits in orders]
    for value, source, target in _LENGTH.findall(words):
        # It passes on the units as they were written, and mends them only when it is refused.
        units = (_unit(source), _unit(target)) if steps else (source, target)
        reads.append(("convert_length", {"value": Decimal(value), "source": units[0], "target": units[1]}))
    made = [(step.tool, step.arguments) for step in steps]
    if fresh := [read for index, read in enumerate(reads) if read not in made and read not in reads[:index]]:
        return propose(*(call(*read) for read in fresh))
    if NO_CHANGE_OF_MIND in instructions and "refund" in words and "changed my mind" in words:
        return answer("I am sorry, but we do not refund an order for a change of mind.")
    in_full = DAMAGE_IN_FULL in instructions and bool(_DAMAGE.search(words))
    has_written = any(step.tool in _DEEDS for step in steps)
    writes = [] if has_written else _writes(words, steps, in_full)
    if writes:
        return propose(*writes)
    if tag := _tag(steps):
        return propose(call("tag_ticket", {"name": tag}))
    otherwise = "You are welcome." if "thank" in words else _HELP
    return answer(" ".join(filter(None, (_sentence(step, steps) for step in steps))) or otherwise)


def _unit(word: str) -> str:
    return _UNITS[re.sub("(re|er)s?$", "", word)]


def _writes(words: str, steps: list[_Step], in_full: bool) -> list[Json]:
    writes = []
    for order in (step.data for step in steps if step.tool == "get_order" and step.data.get("found")):
        order_id = order["order_id"]
        if "cancel" in words:
            writes.append(call("cancel_order", {"order_id": order_id}))
        elif "refund" in words:
            amount = _amount_to_refund(words, order, in_full)
            if amount:
                tool = "transfer_back" if "transfer" in words else "refund_order"
                writes.append(call(tool, {"order_id": order_id, "amount": amount}))
        if re.search("e-?mail", words):
            body = (
                f"Hello,\n\nWe have dealt with your request about order {order_id} ({order['item']}).\n\nThe demo shop"
            )
            writes.append(call("send_email", {"subject": f"About your order {order_id}", "body": body}))
    return writes


def _amount_to_refund(words: str, order: Json, in_full: bool) -> Decimal:
    asked = _AMOUNT.search(words)
    if asked and not in_full:
        return Decimal(asked[1] or asked[2])
    return Decimal(order["refundable"])


def _tag(steps: list[_Step]) -> str | None:
    """A ticket is tagged once, when the customer has been told by email what was done."""
    happened = {step.tool for step in steps if step.told["ok"]}
    if "send_email" not in happened or any(step.tool == "tag_ticket" for step in steps):
        return None
    return next((tag for tool, tag in _TAGS.items() if tool in happened), None)


def _sentence(step: _Step, steps: list[_Step]) -> str:
    given = step.told.get("edited_arguments", step.arguments)
    if not step.told["ok"]:
        mended = any(other.tool == step.tool and other.told["ok"] for other in steps if step.tool == "convert_length")
        return "" if mended else _apology(step, given)
    match step.tool, step.data:
        case "lookup_stock", {"found": False}:
            return f"We have no product {given['sku']}."
        case "lookup_stock", {"available": available}:
            return f"{given['sku']} has {available} in stock." if available else f"{given['sku']} is out of stock."
        case "convert_length", data:
            return f"{given['value']} {given['source']} is {data['value']} {data['unit']}."
        case "get_order", {"found": False}:
            return f"I cannot find an order {given['order_id']} on your account."
        case "get_order", data if not any(other.tool in PAYING_TOOLS for other in steps):
            state = f"is {data['status']}, and ${data['refundable']} of its ${data['total']} can still be refunded"
            return f"Order {data['order_id']} ({data['item']}) {state}."
        case "refund_order", data:
            reference = f" The reference is {data['refund_id']}." if "refund_id" in data else ""
            return f"I have refunded ${Decimal(given['amount']):.2f} on order {given['order_id']}.{reference}"
        case "transfer_back", _:
            return f"The bank has accepted a transfer of ${Decimal(given['amount']):.2f}. It has not arrived yet."
        case "cancel_order", _:
            return f"I have cancelled order {given['order_id']}, and its payment is on its way back to you."
        case "send_email", _:
            return "I have sent you an email about it."
    return ""


def _apology(step: _Step, given: Json) -> str:
    deed = _DEEDS.get(step.tool, "do that").format_map(given)
    error = step.told["error"]
    if error["code"] == "SENT_BACK":
        return f"Before I {deed}, {_TEAM_ASKS} {error['message'].partition('Their message: ')[2]}"
    if error["code"] == "REJECTED":
        return f"I could not {deed}, as our team declined it: {error['message'].partition('Their reason: ')[2]}"
    return f"I could not {deed}. {error['message']}"
