"""What the two wire formats share."""

from typing import Any

from loops.core.arguments import ArgumentError, parse_arguments
from loops.core.completion import AnsweredCall, ToolSpec, Usage
from loops.providers.model import Model
from loops.providers.shapes import Json, as_count, as_dict
from loops.providers.strict import narrow


def advertised(model: Model, spec: ToolSpec) -> Json:
    function = {"name": spec.name, "description": spec.description, "parameters": spec.parameters}
    return function | {"parameters": narrow(spec), "strict": True} if model.strict else function


def replayed_arguments(model: Model, call: AnsweredCall) -> str:
    """The text as it came, which keeps the provider's cache warm, unless this server would choke on it."""
    if call.arguments is None or (model.rules.lenient and not call.arguments.strip()):
        return "{}"
    if model.rules.parses_history:
        try:
            parse_arguments(call.arguments)
        except ArgumentError:
            return "{}"
    return call.arguments


def read_usage(usage: Any, sent: str, made: str) -> Usage:
    """`sent` and `made` are the format's names for input and output tokens."""
    usage = as_dict(usage)
    tokens_in, tokens_out = as_count(usage.get(sent)), as_count(usage.get(made))
    cached = as_count(usage.get("prompt_cache_hit_tokens"))
    if cached is None:
        cached = as_count(as_dict(usage.get(f"{sent}_details")).get("cached_tokens"))
    total = as_count(usage.get("total_tokens"))
    if total is None and tokens_in is not None and tokens_out is not None:
        total = tokens_in + tokens_out
    reasoning = as_count(as_dict(usage.get(f"{made}_details")).get("reasoning_tokens"))
    return Usage(tokens_in, cached, tokens_out, reasoning, total)
