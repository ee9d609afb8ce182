"""A task as one Chat Completions request."""

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from decimal import Decimal
from typing import Any

from simplejson import RawJSON

from loops.core.digests import digest
from loops.core.masking import Mask
from loops.insight.models import Import
from loops.models import Message, Round, Task
from loops.models.transcript import Entry, result_of
from loops.providers import wire_name
from loops.providers.chat import UNSIGNED_CALL
from loops.replay.sendable import is_imported_media
from loops.transcripts.request import provider_of

Json = dict[str, Any]
_LEFT_OUT = "[A {} is left out here, since it cannot be masked.]"


def as_request(task: Task, entries: list[Entry], mask: Mask) -> Json:
    """Return the request's body.

    It holds every call and result, even a stopped round's, and an open call stays open.
    """
    body = _imported_settings(task, mask)
    messages: list[Json] = []
    if task.setup and task.is_session:  # Its model and instructions are the outside agent's own.
        body = {"tools": [{"type": "function", "function": vars(spec)} for spec in task.setup.specs]}
    elif task.setup:
        model = replace(task.setup.model, api="chat", stream=False, web_search=False, tool_choice=None)
        body = model.wire_format.opening(model, "", task.setup.specs, "")
        messages.append({"role": "system", "content": task.setup.value["system"]})
    writer = _Writer(task, body, mask)
    for entry in entries:
        if isinstance(entry, Round):
            messages += writer.round(entry)
        elif is_imported_media(entry):
            _note_left_out(messages)
        elif entry.role not in ("other", "mark"):
            messages.append(writer.message(entry))
    return body | {"messages": messages}


def _note_left_out(messages: list[Json]) -> None:
    """Say that an import's picture or file stood here: in the message that it came with, or else alone.

    One that came with a result gets no note, since a result is often JSON and must stay exactly as it was.
    """
    note = _LEFT_OUT.format("picture or file")
    last = messages[-1] if messages else {}
    if last.get("role") == "user" or "tool_calls" in last:
        last["content"] += f"\n{note}"
    elif last.get("role") != "tool":
        messages.append({"role": "user", "content": note})


def _imported_settings(task: Task, mask: Mask) -> Json:
    source = Import.objects.filter(task=task).defer("envelope").first()
    if source is None:
        return {}
    schemas = json.loads(source.tools or "{}", parse_float=Decimal, parse_constant=RawJSON)
    # A schema names the sensitive fields, but holds no value of theirs. So this mask leaves out the fields' names.
    echoes = Mask(values=mask.values, guessed=mask.guessed, said=mask.said, guesses=True)
    tools = []
    for name, schema in echoes.value(schemas).items():
        function = {"name": name, "parameters": schema} if schema else {"name": name}
        tools.append({"type": "function", "function": function})
    return {name: value for name, value in {"model": source.model, "tools": tools}.items() if value}


class _Writer:
    """Writes each entry as the provider of the request's model takes it."""

    def __init__(self, task: Task, body: Json, mask: Mask) -> None:
        self.mask = mask
        self.is_own = not task.ran_elsewhere
        self.provider = provider_of(body.get("model", ""))
        self.thinks = body.get("thinking") == {"type": "enabled"} or (self.provider == "deepseek" and not self.is_own)
        self.id_pattern = {"mistral": "[A-Za-z0-9]{9}", "openai": ".{1,40}"}.get(self.provider, ".+")
        self.taken: set[str] = set()

    def message(self, message: Message) -> Json:
        if message.role == "tool":
            return {"role": "tool", "tool_call_id": self._unique("no_call"), "content": self.mask.json(message.text)}
        role = {"staff": "assistant", "notice": "user"}.get(message.role, message.role)
        left_out = [_LEFT_OUT.format("picture") for _ in message.attached]
        said = {"role": role, "content": "\n".join([self.mask.text(message.text), *left_out])}
        if self.thinks and role == "assistant":
            said["reasoning_content"] = ""
        return said

    def round(self, round_: Round) -> Iterator[Json]:
        if not (round_.is_accepted or round_.proposed):
            return  # Its text was never an answer, and was never sent back.
        mask = self.mask
        message: Json = {"role": "assistant", "content": mask.text(round_.text or "")}
        if self.thinks or round_.reasoning is not None:
            message["reasoning_content"] = mask.text(round_.reasoning or "")
        calls = [(self._unique(mask.text(proposal.wire_id) or "call"), proposal) for proposal in round_.proposed]
        for call_id, proposal in calls:
            name = wire_name(mask.text(proposal.tool)) if self.is_own else mask.text(proposal.tool)
            function = {"name": name, "arguments": mask.json(proposal.arguments or "")}
            message.setdefault("tool_calls", []).append({"id": call_id, "type": "function", "function": function})
        if calls and self.provider == "google":
            message["tool_calls"][0] |= UNSIGNED_CALL  # The real signature is sealed reasoning, which cannot be masked.
        yield message
        for call_id, proposal in calls:
            if result := result_of(proposal):
                yield {"role": "tool", "tool_call_id": call_id, "content": mask.json(result.text)}

    def _unique(self, wanted: str) -> str:
        """Return a call id that this request has not used and that its provider takes: the wanted one, if possible."""
        call_id = wanted
        number = len(self.taken)
        while call_id in self.taken or not re.fullmatch(self.id_pattern, call_id, re.DOTALL):
            number += 1
            call_id = f"{wanted}_{number}"
            if not re.fullmatch(self.id_pattern, call_id, re.DOTALL):
                call_id = digest(call_id)[:9]
        self.taken.add(call_id)
        return call_id
