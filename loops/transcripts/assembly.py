"""Put a record's entries together as a transcript.

Each entry is read by its own shape, and votes for the format that the shape gives away. The transcript's format and the
API that it was written for are decided only at the end, from those votes and the request's settings. Then the messages
are given their rounds, their calls are paired with results, and the times and usage that a log keeps apart are added.
"""

from datetime import datetime
from typing import Any

from loops.core.completion import Usage
from loops.transcripts import sub_agents
from loops.transcripts.pairing import JOINING_FORMATS, number_rounds, pair
from loops.transcripts.readers import Reader, read_entry
from loops.transcripts.readers.facts import note_reply
from loops.transcripts.readers.parts import listed, mapping
from loops.transcripts.records import Record, error_codes_of, refusal_of
from loops.transcripts.request import provider_of, read_request
from loops.transcripts.source import UnreadableError
from loops.transcripts.transcript import Message, Transcript
from loops.transcripts.unread import unread_keys

# Each entry that is not understood is kept, in a hundred times the memory of a short one's text.
MOST_UNKNOWN_IN_A_ROW = 50_000

_OLLAMA_KEYS = frozenset({"options", "think", "keep_alive", "done"})
# A request's own keys, which declare tools and make no call.
_SETTINGS = frozenset({"model", "tools", "functions", "tool_choice", "function_call", "toolConfig", "system"})


class Entries:
    """Gathers the entries of one transcript. Each is read as it is added, so none has to be held back."""

    def __init__(self, keep_raw: bool, reader: Reader | None = None) -> None:
        self.keep_raw = keep_raw
        self.reader = reader
        self.messages: list[Message] = []
        self.votes: dict[str, int] = {}  # How many entries gave away each format.
        self.count = 0
        self.understood = False  # Whether any entry is a message.
        self._unknown_in_a_row = 0

    def add(self, entry: Any, in_reply: bool = False) -> None:
        format_name = None
        message = self.reader(entry) if self.reader and isinstance(entry, dict) else None
        if message is None:
            format_name, message = read_entry(entry)
        if self.keep_raw:
            message.raw = entry
        for each in (message, *message.then):
            each.index = self.count
            each.in_reply = in_reply
            each.continues = each is not message
            self.messages.append(each)
            if not self.keep_raw:
                each.extras = ()
        self.count += 1
        if message.role != "other":
            self.understood = True
            self._unknown_in_a_row = 0
        else:
            self._unknown_in_a_row += 1
            if self._unknown_in_a_row > MOST_UNKNOWN_IN_A_ROW:
                raise UnreadableError(f"more than {MOST_UNKNOWN_IN_A_ROW:,} entries in a row are not messages")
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
        _add_facts_of_logs(messages)
        return Transcript(format_name, messages, request, record.envelope, place)


def from_record(record: Record, place: str = "", *, keep_raw: bool = True) -> Transcript | None:
    """Read a record as a transcript. None if it holds entries, and none of them is a message."""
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
        transcript.refusal = refusal_of(record.response)
    if transcript.refusal:
        transcript.error_codes = error_codes_of(record)
    transcript.is_cut = record.is_cut
    if not record.reader and record.likely_format != "atif" and not record.envelope.keys() <= _SETTINGS:
        transcript.unread = _unread_around(record, transcript.messages)
    transcript.unread += record.unread
    return transcript


def _unread_around(record: Record, messages: list[Message]) -> tuple[str, ...]:
    """Words for each key outside the list of messages that may hold a call."""
    around = dict(record.envelope)
    if record.reply and "response" in around:  # Search the joined reply, since a stream's pieces are not further calls.
        around["response"] = None if record.reply[0] is record.response else record.response
    return unread_keys(around, _SETTINGS, messages, strictly=True)


def _is_ollama(record: Record, messages: list[Message], model: str) -> bool:
    """Whether the record is in Ollama's own API: like Chat Completions, but with arguments as objects, and no ids."""
    if record.likely_format == "ollama" or not _OLLAMA_KEYS.isdisjoint(record.body or record.response):
        return True
    has_calls = False
    for message in messages:
        for call in message.calls:
            if "object_arguments" not in call.quirks or (call.call_id and "no_type" not in call.quirks):
                return False
            has_calls = True
    if not has_calls:
        return False
    provider = provider_of(model)
    if provider not in ("deepseek", "mistral"):
        return not provider
    # Ollama serves these two makers' open models under the same names, so only the results can tell.
    results = [result for message in messages for result in message.results]
    return bool(results) and not any(result.call_id for result in results)


def _api(record: Record, format_name: str, model: str) -> str:
    """The API that the record is a request to. Its settings outweigh its messages, which may be the very mistake."""
    if record.list_key == "contents":
        return "gemini"
    if record.list_key == "messages":
        return _api_of_messages(record, format_name, model)
    if record.list_key != "input" or not model:
        return ""
    if format_name == "chat" and "output" not in record.body:
        return "responses"
    return format_name if format_name in ("responses", "interactions") else ""


def _api_of_messages(record: Record, format_name: str, model: str) -> str:
    """Which of the four APIs that keep their list under `messages` the record is a request to."""
    by_settings = record.likely_format
    if by_settings in ("anthropic", "bedrock") and format_name in ("chat", by_settings):
        has_openai_tools = any("function" in mapping(tool) for tool in listed(record.body.get("tools")))
        if not has_openai_tools:
            return by_settings
    if format_name == "chat" and _is_plain_claude(record, model):
        return "anthropic"
    if format_name == "bedrock":  # Its model is named in the address, so a request may lack one.
        return "bedrock"
    if not model:
        return ""
    # Anthropic's API needs a limit. Without one, a request for an OpenAI model is not for a gateway that speaks it.
    is_for_openai = by_settings == "chat" and provider_of(model) == "openai" and "max_tokens" not in record.body
    if is_for_openai and format_name in ("anthropic", "responses"):
        return "chat"
    return format_name if format_name in ("chat", "ollama", "anthropic") else ""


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


def _add_facts_of_logs(messages: list[Message]) -> None:
    """Keep repeated instructions only where they change, and give each round its model, usage and start."""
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
    """Give each round the model and usage that Codex writes on lines of their own.

    It writes each usage twice, and either before or after the reply.
    """
    model = ""
    latest: Message | None = None  # The first message of the latest round.
    waiting: Usage | None = None  # A usage that came before its reply.
    counted: Usage | None = None  # The latest usage, so that its copy is not counted again.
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
            message.model = message.model or model
            message.usage = message.usage or waiting
            latest = message
            waiting = None


def _infer_starts(messages: list[Message]) -> None:
    """Take each step to have begun when the one before it ended, since a log says only when a line was written."""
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
