"""A task as one Chat Completions request."""

import json
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any

from simplejson import RawJSON

from loops.core.masking import Mask
from loops.insight.models import Import
from loops.models import Message, Round, Task
from loops.models.transcript import Entry, result_of

Json = dict[str, Any]


def as_request(task: Task, entries: list[Entry], mask: Mask) -> Json:
    """It holds every call and result, those of a stopped round too. An open call stays open."""
    body, messages = _imported_settings(task, mask), []
    if task.setup and task.is_session:  # Its model and instructions are the outside agent's own.
        body = {"tools": [{"type": "function", "function": vars(spec)} for spec in task.setup.specs]}
    elif task.setup:
        model = replace(task.setup.model, api="chat", stream=False, web_search=False, tool_choice=None)
        body = model.wire_format.opening(model, "", task.setup.specs, "")
        messages.append({"role": "system", "content": task.setup.value["system"]})
    thinks = body.get("thinking") == {"type": "enabled"}
    taken: set[str] = set()
    for entry in entries:
        if isinstance(entry, Round):
            messages += _round(entry, mask, taken, thinks)
        elif entry.role not in ("other", "mark"):
            messages.append(_message(entry, mask, taken, thinks))
    return body | {"messages": messages}


def _imported_settings(task: Task, mask: Mask) -> Json:
    source = Import.objects.filter(task=task).defer("envelope").first()
    if source is None:
        return {}
    schemas = json.loads(source.tools or "{}", parse_float=Decimal, parse_constant=RawJSON)
    echoes = Mask(
        values=mask.values, guessed=mask.guessed, said=mask.said, guesses=True
    )  # A schema names the sensitive fields, and holds none of them.
    tools = [
        {"type": "function", "function": {"name": name} | ({"parameters": schema} if schema else {})}
        for name, schema in echoes.value(schemas).items()
    ]
    return {name: value for name, value in {"model": source.model, "tools": tools}.items() if value}


def _message(message: Message, mask: Mask, taken: set[str], thinks: bool) -> Json:
    if message.role == "tool":
        return {"role": "tool", "tool_call_id": _unique("no_call", taken), "content": mask.json(message.text)}
    role = {"staff": "assistant", "notice": "user"}.get(message.role, message.role)
    left_out = ["[A picture is left out here, since it cannot be masked.]" for _ in message.attached]
    said = {"role": role, "content": "\n".join([mask.text(message.text), *left_out])}
    return said | {"reasoning_content": ""} if thinks and role == "assistant" else said


def _round(round_: Round, mask: Mask, taken: set[str], thinks: bool) -> Iterator[Json]:
    if not (round_.is_accepted or round_.proposed):
        return  # Its text was never an answer, and was never sent back.
    message: Json = {"role": "assistant", "content": mask.text(round_.text or "")}
    if thinks or round_.reasoning is not None:
        message["reasoning_content"] = mask.text(round_.reasoning or "")
    calls = [(_unique(mask.text(proposal.wire_id) or "call", taken), proposal) for proposal in round_.proposed]
    for call_id, proposal in calls:
        function = {"name": mask.text(proposal.tool), "arguments": mask.json(proposal.arguments or "")}
        message.setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
    yield message
    for call_id, proposal in calls:
        if result := result_of(proposal):
            yield {"role": "tool", "tool_call_id": call_id, "content": mask.json(result.text)}


def _unique(wanted: str, taken: set[str]) -> str:
    call_id, number = wanted, len(taken)
    while call_id in taken:
        call_id = f"{wanted}_{(number := number + 1)}"
    taken.add(call_id)
    return call_id
