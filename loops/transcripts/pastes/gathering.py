"""Decide which of a paste's values are the conversation.

A debug log prints one request several times, among much else. So the values are gathered into *exchanges*, each a
request with its response, and a further copy of a request replaces the earlier one. Messages that stand alone are
*loose*, and make one transcript together. What is left is dropped, unless it may hold a call, and then lint reports it
as unread.
"""

import re
from dataclasses import dataclass, field
from itertools import groupby
from typing import Any

from loops.transcripts import containers, streams, traces
from loops.transcripts.pastes.scanning import Found
from loops.transcripts.readers import read_entry
from loops.transcripts.readers.parts import ROLES, decoded, listed, mapping, string
from loops.transcripts.records import is_request, refusal_of, reply_of, unwrap
from loops.transcripts.unread import may_hold_a_call, mentions_a_call

_SECRET = re.compile(
    r"api_?key|secret|headers|password|credentials|authorization|(session|auth|ad)_token", re.IGNORECASE
)
# Where SDKs' logs and errors, `requests` and `fetch` keep a request's body, beside its headers and address.
_BODIES = ("json_data", "json", "body", "requestBodyValues")
_PRINTED_ERROR = re.compile(
    r"(?:\(ValidationException\) when calling the \w+ operation|ValidationException|BadRequestError|AI_APICallError"
    r"|API Error): (?:400 )?(?!Error code)([^\n]{10,2000})"
)
_ADDRESS = re.compile(r"https?://\S+")  # It may hold a key.


@dataclass
class Paste:
    values: list[tuple[str, Any]]  # As a file's would be, each with its place.
    taken_as: str = ""
    unread: tuple[str, ...] = ()


@dataclass
class _Exchange:
    line: int
    request: Any = None
    entries: list[Any] = field(default_factory=list)
    address: str = ""
    response: Any = None
    is_cut: bool = False

    def value(self) -> Any:
        if isinstance(self.request, list) and not self.response:
            return self.request
        request = {"messages": self.request} if isinstance(self.request, list) else self.request
        record = containers.exchange(request or {}, self.response, self.address)
        if record:
            record.is_cut = self.is_cut
        return record


def gather(found: list[Found]) -> Paste:
    """Make a paste of what was found. It has no values if nothing was like a transcript."""
    words = [item for item in found if item.words]
    gathered = _Gathered()
    for is_event, run in groupby((item for item in found if not item.words), _is_event):
        if is_event:
            gathered.add_stream(list(run))
        else:
            for item in run:
                gathered.add(item)
    gathered.take_a_lone_reply()
    unread = gathered.left_over() + [item for item in words if mentions_a_call(item.words)]
    gathered.add_tools(found)
    gathered.add_printed_error(words)
    values = [("", item.value) for item in gathered.used if _is_whole(item.value)]
    if values:
        unread += [item for item in gathered.used if not _is_whole(item.value)]
    else:
        values = gathered.values()
    places = tuple(f"the {'text from' if item.words else 'value on'} line {item.line}" for item in unread[:20])
    return Paste(values, _how_it_was_read(gathered.used, bool(gathered.loose), bool(words)), places)


class _Gathered:
    """The exchanges and the loose messages of a paste, as its values are added in order."""

    def __init__(self) -> None:
        self.exchanges: list[_Exchange] = []
        self.loose: list[Any] = []
        self.used: list[Found] = []
        self.unused: list[Found] = []  # Of the rest, those that are damaged or may hold a call.

    def add(self, item: Found) -> None:
        if item.damage is None and self._take(item):
            self.used.append(item)
        elif item.damage or may_hold_a_call(item.value, item.label) or _bare_reply(item.value):
            self.unused.append(item)

    def add_stream(self, events: list[Found]) -> None:
        for reply, is_cut in streams.replies(event.value for event in events):
            self._add_reply(reply, events[0].line).is_cut = is_cut
            self.used.append(Found(None, streams.EVENTS, wrappers=events[0].wrappers))

    def take_a_lone_reply(self) -> None:
        """Take a bare list of calls as a reply, if the paste holds nothing else."""
        if self.used or len(self.unused) != 1:
            return
        if reply := _bare_reply(self.unused[0].value):
            self.used.append(self.unused.pop())
            self.loose = [reply]

    def left_over(self) -> list[Found]:
        """What lint must report as unread. Raises the damage of a value that could have changed what lint says."""
        left = [item for item in self.unused if not (item.is_code and self.exchanges)]
        has_request = any(isinstance(each.request, dict) for each in self.exchanges)
        for item in left:
            # Beside a whole request, a damaged value among a log's words is only one more copy of it.
            if item.damage and not (item.among_words and has_request):
                raise item.damage
        return left

    def add_tools(self, found: list[Found]) -> None:
        """Give bare lists of messages the paste's `tools`. Source code may assign both, and omit the sending."""
        tools = next((item.value for item in found if item.label == "tools"), None)
        for exchange in self.exchanges:
            if listed(tools) and isinstance(exchange.request, list):
                exchange.request = {"messages": exchange.request, "tools": tools}

    def add_printed_error(self, words: list[Found]) -> None:
        """Take the provider's words from an SDK's exception, which may print them without their JSON."""
        if not self.exchanges or self.exchanges[-1].response:
            return
        for item in words:
            if printed := _PRINTED_ERROR.search(item.words):
                self.exchanges[-1].response = {"error": {"message": _ADDRESS.sub("…", printed[1].strip())}}

    def values(self) -> list[tuple[str, Any]]:
        """A value for each exchange, and one for the loose messages, unless source code appended them to a list."""
        loose = self.loose
        if loose and len(self.exchanges) == 1 and isinstance(self.exchanges[0].request, list):
            self.exchanges[0].request = self.exchanges[0].request + loose
            loose = []
        values = [(f"line {exchange.line}", exchange.value()) for exchange in self.exchanges]
        return [(place, value) for place, value in [*values, ("", loose)] if value]

    def _take(self, item: Found) -> bool:
        """Add a value to the exchanges or to the loose messages. Returns whether it was of any use."""
        if _is_whole(item.value):
            return True
        value, address = _body(item.value) or (_with_roles(item.value), item.address)
        record = unwrap(value)
        asked = self.exchanges[-1] if self.exchanges and self.exchanges[-1].request else None
        if record and record.list_key and any(map(_is_message, record.entries)):
            self._add_request(_Exchange(item.line, _without_secrets(value), record.entries, address))
        elif isinstance(value, list) and any(map(_is_message, value)):
            self._add_request(_Exchange(item.line, value, value))
        elif (record and record.reply) or (asked and reply_of(mapping(value)) and "stop_reason" in value):
            self._add_reply(value, item.line)
        elif asked and not asked.response and _error_in(value):
            asked.response = {"error": {"message": _error_in(value)}}
        elif added := _graph_update(value):
            self.loose.extend(added)
        elif _is_message(value) or (self.loose and isinstance(value, dict) and not item.among_words):
            self.loose.append(value)
        else:
            return False
        return True

    def _add_request(self, new: _Exchange) -> None:
        """Add a request, or let it replace an earlier copy, since the last copy is the nearest to what was sent."""
        last = self.exchanges[-1] if self.exchanges else None
        if last is None or last.entries != new.entries or (last.response and new.address):
            self.exchanges.append(new)
            return
        was_sent = last.response or last.address
        is_as_full = isinstance(new.request, dict) or isinstance(last.request, list)
        if is_as_full and not was_sent:
            self.exchanges[-1] = new

    def _add_reply(self, reply: Any, line: int) -> _Exchange:
        """Give a reply to the last exchange, or to a new one if that already has a different reply."""
        last = self.exchanges[-1] if self.exchanges else None
        if last is None or (last.response and (not reply.get("id") or reply["id"] != last.response.get("id"))):
            last = _Exchange(line)
            self.exchanges.append(last)
        last.response = last.response or reply
        return last


def _is_event(item: Found) -> bool:
    return item.kind == streams.EVENTS or bool(streams.api_of(item.value))


def _is_whole(value: Any) -> bool:
    """Whether the value would be a file of its own, as a trace or a list of records would."""
    sample = value[0] if isinstance(value, list) and value else value
    if not isinstance(sample, dict):
        return False
    if sample is value:
        return traces.is_trace(value) or containers.members(value) is not None or "schema_version" in value
    return traces.is_trace(sample) or bool(streams.api_of(sample)) or unwrap(sample) is not None


def _error_in(value: Any) -> str:
    fields = mapping(value[0] if isinstance(value, list) and len(value) == 1 else value)
    return "" if "role" in fields else refusal_of(fields)


def _body(value: Any) -> tuple[Any, str] | None:
    """The request and its address, if the value is the options of an HTTP call and not yet a whole exchange."""
    fields = mapping(value)
    if "response" in fields:
        return None
    for holder in (fields, mapping(fields.get("options"))):
        for key in _BODIES:
            body = decoded(holder.get(key))
            if is_request(body):
                return body | mapping(holder.get("extra_json")), string(fields.get("url"))
    return None


def _with_roles(value: Any) -> Any:
    """Turn pairs such as `("user", "Hi")`, which LangChain takes for messages, into messages."""
    if isinstance(value, dict) and isinstance(value.get("messages"), list):
        return value | {"messages": _with_roles(value["messages"])}
    if not isinstance(value, list):
        return value
    return [
        {"role": each[0], "content": each[1]}
        if type(each) is list and len(each) == 2 and string(each[0]) in ROLES
        else each
        for each in value
    ]


def _bare_reply(value: Any) -> dict[str, Any] | None:
    """Make a reply of a value that is only a reply's `tool_calls`, or only its `content`."""
    members = [mapping(member) for member in listed(value)]
    if members and all("arguments" in mapping(member.get("function")) for member in members):
        return {"role": "assistant", "tool_calls": members}
    if any(member.get("type") == "tool_use" for member in members):
        return {"role": "assistant", "content": members}
    return None


def _graph_update(value: Any) -> list[Any]:
    """The messages that a node has added, which LangGraph streams under the node's name."""
    updates = [mapping(update) for update in mapping(value).values()]
    added = listed(updates[0].get("messages")) if len(updates) == 1 else []
    return added if any(map(_is_message, added)) else []


def _is_message(value: Any) -> bool:
    return read_entry(value)[1].role != "other"


def _without_secrets(fields: dict[str, Any]) -> dict[str, Any]:
    """Drop the credentials that the arguments of an SDK's call hold beside the request."""
    if not any(_SECRET.search(key) or key.endswith(("params", "kwargs")) for key in fields):
        return fields
    return {
        key: _without_secrets(value) if isinstance(value, dict) and key.endswith(("params", "kwargs")) else value
        for key, value in fields.items()
        if not _SECRET.search(key)
    }


def _how_it_was_read(used: list[Found], is_loose: bool, has_words: bool) -> str:
    kinds = list(dict.fromkeys(item.kind for item in used))
    wrappers = [wrapper for item in used for wrapper in item.wrappers]
    if has_words:
        wrappers.append("among other text, which was left out")
    elif is_loose and len(used) > 1:
        wrappers.append("without its outer brackets")
    return ", ".join([" and ".join(kinds), *dict.fromkeys(wrappers)])
