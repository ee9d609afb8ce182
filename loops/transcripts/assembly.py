"""From entries to a transcript: its format, rounds, pairs and times, and what stood around it."""

from datetime import datetime
from typing import Any

from loops.core.completion import Usage
from loops.transcripts import sub_agents
from loops.transcripts.pairing import JOINING_FORMATS, number_rounds, pair
from loops.transcripts.readers import Reader, read_entry
from loops.transcripts.readers.facts import note_reply
from loops.transcripts.readers.parts import listed, mapping, string
from loops.transcripts.records import Record, refusal_of
from loops.transcripts.request import provider_of, read_request
from loops.transcripts.source import UnreadableError
from loops.transcripts.transcript import Message, Transcript
from loops.transcripts.unread import unread_keys

MOST_STRANGERS = 50_000

_APIS = {"messages": ("chat", "ollama", "anthropic", "bedrock"), "input": ("responses", "interactions")}
_OLLAMA_KEYS = frozenset({"options", "think", "keep_alive", "done"})
# A request's own keys, which declare tools and make no call.
_SETTINGS = frozenset({"model", "tools", "functions", "tool_choice", "function_call", "toolConfig", "system"})


class Entries:
    """Gathers one transcript. Each entry is read by its own shape, so nothing has to be held back to look ahead."""

    def __init__(self, keep_raw: bool, reader: Reader | None = None) -> None:
        self.keep_raw, self.reader = keep_raw, reader
        self.messages: list[Message] = []
        self.votes: dict[str, int] = {}
        self.count = 0
        self.understood = False
        self._strangers = 0  # Entries in a row that no reader understood.

    def add(self, entry: Any, in_reply: bool = False) -> None:
        own = self.reader(entry) if self.reader and isinstance(entry, dict) else None
        format_name, message = (None, own) if own else read_entry(entry)
        if self.keep_raw:
            message.raw = entry
        for each in (message, *message.then):
            each.index, each.in_reply, each.continues = self.count, in_reply, each is not message
            self.messages.append(each)
            if not self.keep_raw:
                each.extras = ()
        self.count += 1
        if message.role != "other":
            self.understood, self._strangers = True, 0
        else:
            self._strangers += 1
            if self._strangers > MOST_STRANGERS:  # Each is kept, in a hundred times the memory of a short one's text.
                raise UnreadableError(f"more than {MOST_STRANGERS:,} entries in a row are not messages")
        if format_name:
            self.votes[format_name] = self.votes.get(format_name, 0) + 1

    def transcript(self, record: Record, place: str) -> Transcript:
        messages = record.finish(self.messages) if record.finish else self.messages
        request = read_request(record.body, record.entries)
        request.model = request.model or record.model
        format_name = max(self.votes, key=self.votes.__getitem__, default=record.likely_format)
        if record.reader:
            format_name = record.likely_format
        elif format_name in ("chat", "ollama") and _is_ollama(record, messages, request.model):
            format_name = "ollama"
            for message in messages:
                for each in message.calls_and_results:
                    each.needs_id = False
        request.api = _api(record, format_name, request.model)
        sub_agents.separate_side_chains(messages)
        number_rounds(messages, merge_adjacent=format_name in JOINING_FORMATS)
        pair(messages)
        sub_agents.link(messages)
        _spread_facts(messages)
        return Transcript(format_name, messages, request, record.envelope, place)


def from_record(record: Record, place: str = "", *, keep_raw: bool = True) -> Transcript | None:
    """None if it holds entries, and none of them is a message."""
    entries = Entries(keep_raw, record.reader)
    for entry in record.entries:
        entries.add(entry)
    for entry in record.reply:
        entries.add(entry, in_reply=True)
    if entries.messages and not entries.understood:
        return None
    replied = [message for message in entries.messages if message.in_reply and message.role == "assistant"]
    if replied:
        note_reply(replied[-1], record.response)
    transcript = entries.transcript(record, place)
    if record.response is not record.body or replied:
        transcript.refusal, transcript.reply_id = refusal_of(record.response), string(record.response.get("id"))
    transcript.is_cut = record.is_cut
    if not record.reader and record.likely_format != "atif" and not record.envelope.keys() <= _SETTINGS:
        transcript.unread = _unread_around(record, transcript.messages)
    transcript.unread += record.unread
    return transcript


def _unread_around(record: Record, messages: list[Message]) -> tuple[str, ...]:
    around = dict(record.envelope)
    if record.reply and "response" in around:  # As it was read: a stream's pieces are no further calls.
        around["response"] = None if record.reply[0] is record.response else record.response
    return unread_keys(around, _SETTINGS, messages, strictly=True)


def _is_ollama(record: Record, messages: list[Message], model: str) -> bool:
    """Its own API looks like Chat Completions, but gives arguments as objects, and needs no ids."""
    if record.likely_format == "ollama" or not _OLLAMA_KEYS.isdisjoint(record.body or record.response):
        return True
    has_calls = False
    for message in messages:
        for call in message.calls:
            if "object_arguments" not in call.quirks or (call.call_id and "no_type" not in call.quirks):
                return False
            has_calls = True
    provider = provider_of(model) if has_calls else ""
    if provider not in ("deepseek", "mistral"):  # It serves their open models under their own names.
        return has_calls and not provider
    results = [result for message in messages for result in message.results]
    return bool(results) and not any(result.call_id for result in results)


def _api(record: Record, format_name: str, model: str) -> str:
    """The API that the record is a request to. Its settings outweigh its messages, which may be the very mistake."""
    if record.list_key == "contents":
        return "gemini"
    wanted = _APIS.get(record.list_key, ())
    if record.likely_format in ("anthropic", "bedrock") and record.likely_format in wanted:
        is_openai_shaped = any("function" in mapping(tool) for tool in listed(record.body.get("tools")))
        if format_name in ("chat", record.likely_format) and not is_openai_shaped:
            return record.likely_format
    if record.list_key == "messages" and format_name == "chat" and _is_plain_claude(record, model):
        return "anthropic"
    if not model and format_name != "bedrock":
        return ""
    is_foreign = format_name in ("anthropic", "responses") and record.list_key == "messages"
    if (
        is_foreign
        and record.likely_format == "chat"
        and "max_tokens" not in record.body
        and provider_of(model) == "openai"
    ):
        return "chat"  # Anthropic's API needs a limit, so this is no gateway that speaks it.
    if record.list_key == "input" and format_name == "chat" and "output" not in record.body:
        return "responses"
    return format_name if format_name in wanted else ""


def _is_plain_claude(record: Record, model: str) -> bool:
    """A request to Anthropic that holds only text looks like Chat Completions, but for its model and its limit."""
    if not model.startswith("claude-") or "max_tokens" not in record.body or record.body.get("tools"):
        return False
    for entry in map(mapping, record.entries):
        if entry.get("role") not in ("user", "assistant") or not entry.keys() <= {"role", "content"}:
            return False
        if any(mapping(part).get("type") == "image_url" for part in listed(entry.get("content"))):
            return False
    return True


def _spread_facts(messages: list[Message]) -> None:
    instructions = ""
    has_times = has_notes = False
    for message in messages:
        if message.instructions == instructions:
            message.instructions = ""
        instructions = message.instructions or instructions
        has_times = has_times or message.at is not None
        has_notes = has_notes or message.role == "other"
    if has_notes:
        _hand_on_notes(messages)
    if has_times:
        _infer_starts(messages)


def _hand_on_notes(messages: list[Message]) -> None:
    """Codex writes the model and the usage on lines of their own: twice, and before or after the reply."""
    model = ""
    latest: Message | None = None  # The first message of the latest round.
    waiting: Usage | None = None
    counted: Usage | None = None
    for message in messages:
        if message.role == "other":
            model = message.model or model
            if message.usage and message.usage != counted:
                counted = message.usage
                if latest and not latest.usage:
                    latest.usage = counted
                else:
                    waiting = counted
        elif message.round and not (latest and latest.round == message.round):
            message.model, message.usage = message.model or model, message.usage or waiting
            latest, waiting = message, None


def _infer_starts(messages: list[Message]) -> None:
    """A log has only the time at which each line was written. A step then began when the one before it ended."""
    clocks: dict[str, datetime] = {}
    for message in messages:
        if not message.at or message.role == "other":
            continue
        if message.round and not message.started_at:
            message.started_at = clocks.get(message.thread)
        clocks[message.thread] = message.at
        for call in message.calls:
            if call.result and call.result.at and not call.result.started_at:
                call.result.started_at = message.at
