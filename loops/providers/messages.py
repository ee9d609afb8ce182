"""Anthropic's Messages format."""

from collections.abc import Sequence
from typing import TYPE_CHECKING

from simplejson import RawJSON

from loops.core import jsontext
from loops.core.completion import AnsweredCall, AssistantTurn, Completion, Failure, Picture, ToolSpec
from loops.providers.messages_stream import MessagesStream, read_call
from loops.providers.profiles import Profile
from loops.providers.shapes import Json, as_dict, as_list, as_text, parts_of, stored, text_of, without_none
from loops.providers.wire import advertised, bearer, object_text

if TYPE_CHECKING:
    from loops.providers.model import Model

DEFAULT_MAX_TOKENS = 16_000  # This API has no default of its own.
_VERSION = "2023-06-01"
_CACHED = {"type": "ephemeral"}
_FINISH_REASONS = {
    "end_turn": "stop",
    "stop_sequence": "stop",
    "tool_use": "tool_calls",
    "max_tokens": "length",
    "model_context_window_exceeded": "length",
    "refusal": "content_filter",
}


class MessagesFormat:
    path = "/messages"
    history_field = "messages"
    roles_alternate = True

    def headers(self, model: "Model", key: str) -> dict[str, str]:
        # Servers that imitate this API read the key from one header or the other.
        credentials = {"x-api-key": key, **({} if model.rules.api == "messages" else bearer(key))}
        return {"anthropic-version": _VERSION, **(credentials if key else {})}

    def own_fields(self, model: "Model") -> set[str]:
        return {"system", "output_config"} if model.reasoning_effort else {"system"}

    def opening(self, model: "Model", system: str, tools: Sequence[ToolSpec], user_key: str) -> Json:
        rules = model.rules
        thinking: Json | None = None
        if rules.thinking_switch:
            thinking = {"type": "enabled" if model.thinking else "disabled"}
        elif model.thinking:  # Unless they are asked for it, current models leave out the text of their thinking.
            thinking = {"type": "adaptive", "display": "summarized"}
        offered = [advertised(model, spec, "input_schema") for spec in tools]
        if model.web_search:
            offered.append({"type": "web_search_20250305", "name": "web_search"})
        # One mark keeps the tools and instructions for all tasks. The other moves along with this conversation.
        cached = {"cache_control": _CACHED} if rules.caches_on_request else {}
        fields = {
            "model": model.name,
            "max_tokens": model.max_tokens or DEFAULT_MAX_TOKENS,
            "thinking": thinking,
            "output_config": {"effort": model.reasoning_effort} if model.reasoning_effort else None,
            "stream": model.stream or None,
            "metadata": {"user_id": user_key} if rules.names_user and user_key else None,
            "tools": offered or None,
            "system": [block | cached for block in _text_blocks(system)] or None,
        }
        return without_none(fields) | cached

    def tool_choice(self, choice: str) -> Json:
        kind = {"required": "any", "none": "none"}.get(choice)
        return {"type": kind} if kind else {"type": "tool", "name": choice}

    def user_entry(self, text: str, pictures: Sequence[Picture] = ()) -> Json:
        sources = ({"type": "base64", "media_type": picture.media_type, "data": picture.data} for picture in pictures)
        blocks = [*({"type": "image", "source": source} for source in sources), *_text_blocks(text)]
        return {"role": "user", "content": blocks or _text_blocks("(Nothing was said.)")}

    def assistant_entries(self, model: "Model", turn: AssistantTurn) -> list[Json]:
        """All results of a round go in one user message, or the model learns to stop calling in parallel."""
        blocks = _replayed(turn) or _text_blocks("(Nothing was said.)")
        if model.rules.thinking_switch and model.thinking and turn.calls and not parts_of(blocks, "thinking"):
            blocks.insert(0, {"type": "thinking", "thinking": turn.reasoning or "", "signature": ""})
        said = {"role": "assistant", "content": blocks}
        return [said, {"role": "user", "content": list(map(_result, turn.calls))}] if turn.calls else [said]

    def stream(self) -> MessagesStream:
        return MessagesStream()

    def read(self, reply: Json, rules: Profile) -> Completion | Failure:
        stop, blocks = as_text(reply.get("stop_reason")), reply.get("content")
        if not stop:
            return Failure("The reply ended without a stop reason.", possibly_billed=bool(reply.get("id")))
        if not isinstance(blocks, list) and stop != "refusal":
            return Failure("The reply holds no content.")
        text, reasoning = text_of(parts_of(blocks, "text")), text_of(parts_of(blocks, "thinking"), "thinking")
        # A block without a type counts as a malformed call, lest the text beside it pass for a final answer.
        calls = tuple(map(read_call, parts_of(blocks, "tool_use", None)))
        searches = tuple(stored(jsontext.dumps(block)) for block in parts_of(blocks, "server_tool_use"))
        message = jsontext.dumps({"role": "assistant", "content": as_list(blocks)})
        finish, refusal = _FINISH_REASONS.get(stop, stop), _refusal(as_dict(reply.get("stop_details")))
        return Completion(finish, text or None, calls, reasoning or None, searches, message, refusal)


def _refusal(details: Json) -> str:
    category, explanation = as_text(details.get("category")), as_text(details.get("explanation"))
    return " ".join(filter(None, [explanation, category and f"(Category: {category})"]))


def _replayed(turn: AssistantTurn) -> list[Json]:
    """The blocks in their own order, since a thought's signature holds only in its place."""
    original = list(map(as_dict, as_list(as_dict(stored(turn.message)).get("content"))))
    uses = [_tool_use(call) for call in turn.calls]
    same_text = text_of(parts_of(original, "text")) == (turn.text or "")
    if not same_text or len(parts_of(original, "tool_use")) != len(uses):  # It came in another format, or was edited.
        return [*filter(_is_signed_thought, original), *_text_blocks(turn.text), *uses]
    blocks, unplaced = [], iter(uses)
    for block in original:
        if block.get("type") == "tool_use":
            blocks.append(next(unplaced))
        elif block.get("type") == "text":
            blocks += _text_blocks(as_text(block.get("text")))
        elif _is_signed_thought(block) or str(block.get("type")).endswith(("_tool_use", "_tool_result")):
            blocks.append(block)
    return blocks


def _is_signed_thought(block: Json) -> bool:
    signed = isinstance(block.get("thinking"), str) and isinstance(block.get("signature"), str)
    return block.get("type") == "redacted_thinking" or (block.get("type") == "thinking" and signed)


def _text_blocks(text: str | None) -> list[Json]:
    """A blank one is refused."""
    return [{"type": "text", "text": text}] if text and not text.isspace() else []


def _tool_use(call: AnsweredCall) -> Json:
    arguments = RawJSON(object_text(call.arguments or ""))
    return {"type": "tool_use", "id": call.wire_id, "name": call.name, "input": arguments}


def _result(call: AnsweredCall) -> Json:
    block: Json = {"type": "tool_result", "tool_use_id": call.wire_id, "content": call.result}
    return block | {"is_error": True} if call.failed else block
