"""The Chat Completions format."""

import re
from collections.abc import Sequence
from typing import TYPE_CHECKING

from loops.core import jsontext
from loops.core.completion import AssistantTurn, Completion, Failure, Picture, ToolSpec
from loops.providers.chat_reply import first_choice, listed_calls, read_call, said
from loops.providers.chat_stream import ChatStream
from loops.providers.profiles import Profile
from loops.providers.shapes import Json, as_dict, as_list, as_text, stored, without_none
from loops.providers.wire import advertised, bearer, data_url, replayed_arguments, system_entries

if TYPE_CHECKING:
    from loops.providers.model import Model

_GAVE_UP = ("insufficient_system_resource", "aborted", "error")
# Gemini 3 refuses a round of calls without a thought signature. This one stands for "another model made this call".
_UNSIGNED_CALL = {"extra_content": {"google": {"thought_signature": "skip_thought_signature_validator"}}}


class ChatFormat:
    path = "/chat/completions"
    history_field = "messages"
    roles_alternate = False

    def headers(self, model: "Model", key: str) -> dict[str, str]:
        return bearer(key)

    def own_fields(self, model: "Model") -> set[str]:
        return set()

    def opening(self, model: "Model", system: str, tools: Sequence[ToolSpec], user_key: str) -> Json:
        rules = model.rules
        fields = {
            "model": model.name,
            "thinking": {"type": "enabled" if model.thinking else "disabled"} if rules.thinking_switch else None,
            "reasoning_effort": model.reasoning_effort,
            rules.max_tokens_field: model.max_tokens,
            "stream": model.stream or None,
            "stream_options": {"include_usage": True} if model.stream and rules.asks_stream_usage else None,
            "user_id": user_key if rules.names_user and user_key else None,
            "tools": [{"type": "function", "function": advertised(model, spec)} for spec in tools] or None,
            "messages": system_entries(system),
        }
        return without_none(fields)

    def tool_choice(self, choice: str) -> Json | str:
        return choice if choice in ("none", "required") else {"type": "function", "function": {"name": choice}}

    def user_entry(self, text: str, pictures: Sequence[Picture] = ()) -> Json:
        images = [{"type": "image_url", "image_url": {"url": data_url(picture)}} for picture in pictures]
        words = [{"type": "text", "text": text}] if text else []
        return {"role": "user", "content": [*words, *images] if images else text}

    def assistant_entries(self, model: "Model", turn: AssistantTurn) -> list[Json]:
        original = as_dict(stored(turn.message)) if model.rules.echoed else {}
        message = {"role": "assistant", "content": turn.text or "", **_echoed(model, original)}
        if model.rules.thinking_switch and (model.thinking or turn.reasoning is not None):
            message["reasoning_content"] = turn.reasoning or ""
        if turn.calls:
            originals = dict(enumerate(as_list(original.get("tool_calls"))))
            if not original and model.rules.signs_calls:
                originals = {0: _UNSIGNED_CALL}
            message["tool_calls"] = [
                {
                    "id": call.wire_id,
                    "type": "function",
                    "function": {"name": call.name, "arguments": replayed_arguments(model, call)},
                    **_echoed(model, as_dict(originals.get(position))),
                }
                for position, call in enumerate(turn.calls)
            ]
        results = ({"role": "tool", "tool_call_id": call.wire_id, "content": call.result} for call in turn.calls)
        return [message, *results]

    def stream(self) -> ChatStream:
        return ChatStream()

    def read(self, reply: Json, rules: Profile) -> Completion | Failure:
        choice = first_choice(reply)
        finish, message = as_text(choice.get("finish_reason")), choice.get("message")
        if not finish:
            return Failure("The reply ended without a finish reason.", possibly_billed=bool(choice))
        meant = next((word for pattern, word in rules.finish_reasons if re.fullmatch(pattern, finish)), finish)
        if meant in _GAVE_UP:
            return Failure(f"The provider gave up on the reply ({finish}).")
        if not isinstance(message, dict) and meant != "content_filter":
            return Failure("The reply holds no message.")
        message = as_dict(message)
        text, reasoning = said(message)
        calls = tuple(map(read_call, listed_calls(message)))
        return Completion(meant, text, calls, reasoning, message=jsontext.dumps(message))


def _echoed(model: "Model", original: Json) -> Json:
    return {name: original[name] for name in model.rules.echoed if original.get(name)}
