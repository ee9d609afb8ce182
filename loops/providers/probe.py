"""A live check of a model's settings, with a harmless tool and a made-up question, and of its agent's schemas."""

import re
import secrets
from collections.abc import Sequence
from dataclasses import dataclass, replace

from loops.core import jsontext
from loops.core.arguments import ArgumentError, parse_arguments
from loops.core.completion import AnsweredCall, AssistantTurn, Completion, Exchange, Failure, ToolSpec, UserTurn
from loops.core.vocabulary import StopReason
from loops.providers.conversation import Conversation, wire_id
from loops.providers.limit import Cancellation
from loops.providers.model import Model
from loops.providers.profiles import REFUSED_REGION
from loops.providers.sending import send

_SKU = "A100"
_TOOL = ToolSpec(
    "lookup_stock",
    "Look up how many units of a product are in stock.",
    {"type": "object", "properties": {"sku": {"type": "string"}}, "required": ["sku"], "additionalProperties": False},
)
_CUT_SHORT = "The reply was cut short. Raise max_tokens: reasoning counts against it."


@dataclass(frozen=True)
class Finding:
    tried: str
    ok: bool
    detail: str
    advice: str = ""


def probe(model: Model, tools: Sequence[ToolSpec] = ()) -> list[Finding]:
    """A round trip with the built-in tool, and then one request that offers the agent's own `tools`.

    No tool runs, the agent's instructions are not sent, and nothing is stored.
    """
    findings = _round_trip(model)
    if tools and findings[0].ok:
        findings.append(_offer(model, tools))
    return findings


def _offer(model: Model, tools: Sequence[ToolSpec]) -> Finding:
    """Offer the agent's own tools, since only the server knows all its limits on schemas.

    The built-in tool is left out, because one more tool might pass a limit.
    """
    conversation = Conversation(model, "", tools, "probe")
    conversation.add(UserTurn("This is a test of the connection. Answer with one word."))
    exchange = _ask(model, conversation, first=True)
    finding = _reached("Offer the agent's own tools", model, exchange)
    if isinstance(exchange.outcome, Failure) and exchange.outcome.stop_reason == StopReason.PROVIDER_REJECTED:
        advice = "Simplify the schema that the message names" + (", or turn strict off." if model.strict else ".")
        return replace(finding, advice=advice)
    return finding


def _round_trip(model: Model) -> list[Finding]:
    if model.forces_call and model.tool_choice != "required":
        model = replace(model, tool_choice=_TOOL.name)
    conversation = Conversation(model, "Use the tool to answer.", [_TOOL], "probe")
    conversation.add(UserTurn(f"How many {_SKU} are in stock?"))
    exchange = _ask(model, conversation, first=True)
    findings = [_reached("Send a request with a tool", model, exchange)]
    reply = exchange.outcome
    if isinstance(reply, Failure):
        return findings
    findings.append(_usage(model, exchange))
    if model.thinking:
        detail = f"{len(reply.reasoning)} characters of reasoning" if reply.reasoning else "Accepted; none came back"
        findings.append(Finding("Think", True, detail))
    if model.tool_choice == "none":
        detail = "The server ignored tool_choice='none'" if reply.calls else "No call was proposed"
        return [*findings, Finding("Forbid tool calls", not reply.calls, detail)]
    findings.append(_proposal(model, reply))
    if findings[-1].ok:
        findings += _return_result(model, conversation, reply)
    return findings


def _ask(model: Model, conversation: Conversation, *, first: bool) -> Exchange:
    return send(model, conversation.body(first=first), seconds=model.timeout, cancelled=Cancellation())


def _reached(tried: str, model: Model, exchange: Exchange) -> Finding:
    failure = exchange.outcome
    if isinstance(failure, Failure):
        detail = f"HTTP {exchange.status}: {failure.message}" if exchange.status else failure.message
        return Finding(tried, False, detail, _advice(model, failure, exchange.status))
    return Finding(tried, True, f"{exchange.resolved_model or model.name} answered")


def _advice(model: Model, failure: Failure, status: int | None) -> str:
    if re.search(REFUSED_REGION, failure.message, re.IGNORECASE):
        return "The provider does not serve the region that this machine is in. Another key will not help."
    if failure.stop_reason == StopReason.PROVIDER_AUTH:
        if not model.key_variable:
            return "The server wants a key. Name its environment variable in api_key_env."
        return f"Set {model.key_variable} to a valid key for this server."
    if failure.stop_reason == StopReason.PROVIDER_BALANCE:
        return "The key is valid, but its account has no balance. Top it up at the provider."
    if failure.stop_reason in (None, StopReason.PROVIDER_UNAVAILABLE):
        return "The server is busy or failing. Try again later." if status else "Check base_url and the network."
    if status in (404, 405):
        return f"Check base_url (many servers need /v1), the model's name, and that it offers the {model.api} API."
    options = ("thinking", "reasoning_effort", "strict", "tool_choice", "web_search", "max_tokens", "extra_body")
    in_use = ", ".join(option for option in options if getattr(model, option))
    return f"Check the name {model.name!r} and the profile" + (f", then try without: {in_use}." if in_use else ".")


def _usage(model: Model, exchange: Exchange) -> Finding:
    if exchange.usage.total is None:
        return Finding("Count tokens", False, "The reply has no usage", "Token and cost budgets cannot be enforced.")
    detail = f"{exchange.usage.total} tokens"
    cost = model.cost(exchange.usage)
    if cost is not None:
        detail += f", cost {cost:f}"
    return Finding("Count tokens", True, detail)


def _proposal(model: Model, reply: Completion) -> Finding:
    tried = "Force a tool call" if model.forces_call else "Get a tool call"
    finish = reply.finish_reason
    if not reply.calls or finish not in ("tool_calls", "stop"):
        advice = _CUT_SHORT if finish == "length" else "Check that the model and its server support tool calls."
        return Finding(tried, False, f"No usable call came back (finish reason {finish})", advice)
    for call in reply.calls:
        if not model.rules.lenient and (finish == "stop" or not call.call_id or call.kind != "function"):
            advice = "If this server is not DeepSeek's own, use profile='generic'."
            return Finding(tried, False, "The call lacks an id, its type or the finish reason tool_calls", advice)
        try:
            arguments = parse_arguments(call.arguments or "")
        except ArgumentError as error:
            return Finding(tried, False, f"The call cannot be used: {error}", "Try strict=True, or another model.")
        if call.name != _TOOL.name or set(arguments) != {"sku"} or not isinstance(arguments["sku"], str):
            return Finding(tried, False, "The call does not fit the tool", "Try strict=True, or another model.")
    return Finding(tried, True, f"{_TOOL.name}({reply.calls[0].arguments})")


def _return_result(model: Model, conversation: Conversation, reply: Completion) -> list[Finding]:
    available = 101 + secrets.randbelow(899)  # Unguessable, so an answer that holds it has read the result.
    result = jsontext.dumps({"ok": True, "data": {"sku": _SKU, "available": available}})
    calls: dict[str, AnsweredCall] = {}
    for call in reply.calls:
        call_id = wire_id(model, call.call_id, calls)
        calls[call_id] = AnsweredCall(call_id, _TOOL.name, call.arguments, result)
    scope = conversation.reasoning_scope
    conversation.add(AssistantTurn(reply.text, tuple(calls.values()), reply.reasoning, reply.message, scope))
    exchange = _ask(model, conversation, first=False)
    findings = [_reached("Send the result back", model, exchange)]
    final = exchange.outcome
    if isinstance(final, Completion):
        ok = final.finish_reason == "stop" and not final.calls and str(available) in (final.text or "")
        detail = f"The tool said {available}; the model said {(final.text or '')[:200]!r} ({final.finish_reason})"
        advice = _CUT_SHORT if final.finish_reason == "length" else "The model did not use the result. Try another."
        findings.append(Finding("Get an answer from the result", ok, detail, "" if ok else advice))
    return findings
