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
    used: list[Found] = []
    unread: list[Found] = []
    exchanges: list[_Exchange] = []
    loose: list[Any] = []
    words = [item for item in found if item.words]
    for is_event, run in groupby((item for item in found if not item.words), _is_event):
        items = list(run)
        if is_event:
            for reply, is_cut in streams.replies(item.value for item in items):
                exchange = _add_reply(exchanges, reply, items[0].line)
                exchange.is_cut = is_cut
                used.append(Found(None, "the events of a stream", wrappers=items[0].wrappers))
            continue
        for item in items:
            if item.damage is None and _take(item, exchanges, loose):
                used.append(item)
            elif item.damage or may_hold_a_call(item.value, item.label) or _bare_reply(item.value):
                unread.append(item)
    if not used and len(unread) == 1:
        bare = _bare_reply(unread[0].value)
        if bare:
            used.append(unread.pop())
            loose = [bare]
    unread = [item for item in unread if not (item.is_code and exchanges)]
    unread += [item for item in words if mentions_a_call(item.words)]
    # A log may print one more copy that cannot be read. Anywhere else, damage would change what lint says.
    for item in unread:
        if item.damage and not (item.among_words and any(isinstance(each.request, dict) for each in exchanges)):
            raise item.damage
    _add_tools(found, exchanges)
    _add_printed_error(exchanges, words)
    if whole := [item.value for item in used if _is_whole(item.value)]:
        values = [("", value) for value in whole]
        unread += [item for item in used if not _is_whole(item.value)]
    else:
        values = _values(exchanges, loose)
    places = tuple(f"the {'text from' if item.words else 'value on'} line {item.line}" for item in unread[:20])
    return Paste(values, _how_it_was_read(used, bool(loose), bool(words)), places)


def _is_event(item: Found) -> bool:
    return item.kind == "the events of a stream" or bool(streams.api_of(item.value))


def _is_whole(value: Any) -> bool:
    """Whether the value would be a file of its own, as a trace or a list of records would."""
    sample = value[0] if isinstance(value, list) and value else value
    if not isinstance(sample, dict):
        return False
    if sample is value:
        return traces.is_trace(value) or containers.members(value) is not None or "schema_version" in value
    return traces.is_trace(sample) or bool(streams.api_of(sample)) or unwrap(sample) is not None


def _take(item: Found, exchanges: list[_Exchange], loose: list[Any]) -> bool:
    """Add a value to the exchanges or to the loose messages. Returns whether it was of any use."""
    if _is_whole(item.value):
        return True
    value, address = _body(item.value) or (_with_roles(item.value), item.address)
    record = unwrap(value)
    asked = exchanges[-1] if exchanges and exchanges[-1].request else None
    if record and record.list_key and any(map(_is_message, record.entries)):
        _add_request(exchanges, _Exchange(item.line, _without_secrets(value), record.entries, address))
    elif isinstance(value, list) and any(map(_is_message, value)):
        _add_request(exchanges, _Exchange(item.line, value, value))
    elif (record and record.reply) or (asked and reply_of(mapping(value)) and "stop_reason" in value):
        _add_reply(exchanges, value, item.line)
    elif asked and not asked.response and _error_in(value):
        asked.response = {"error": {"message": _error_in(value)}}
    elif added := _graph_update(value):
        loose.extend(added)
    elif _is_message(value) or (loose and isinstance(value, dict) and not item.among_words):
        loose.append(value)
    else:
        return False
    return True


def _error_in(value: Any) -> str:
    fields = mapping(value[0] if isinstance(value, list) and len(value) == 1 else value)
    return "" if "role" in fields else refusal_of(fields)


def _add_printed_error(exchanges: list[_Exchange], words: list[Found]) -> None:
    """Take the provider's words from an SDK's exception, which may print them without the JSON that they came in."""
    if not exchanges or exchanges[-1].response:
        return
    for item in words:
        printed = _PRINTED_ERROR.search(item.words)
        if printed:
            exchanges[-1].response = {"error": {"message": _ADDRESS.sub("…", printed[1].strip())}}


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


def _add_request(exchanges: list[_Exchange], new: _Exchange) -> None:
    """Add a request, or let it replace an earlier copy, since the last copy is the nearest to what was sent."""
    last = exchanges[-1] if exchanges else None
    if last is None or last.entries != new.entries or (last.response and new.address):
        exchanges.append(new)
    elif not last.response and not last.address and (isinstance(new.request, dict) or isinstance(last.request, list)):
        exchanges[-1] = new


def _add_reply(exchanges: list[_Exchange], reply: Any, line: int) -> _Exchange:
    """Give a reply to the last exchange, or to a new one if that already has a different reply."""
    last = exchanges[-1] if exchanges else None
    if last is None or (last.response and (not reply.get("id") or reply["id"] != last.response.get("id"))):
        last = _Exchange(line)
        exchanges.append(last)
    last.response = last.response or reply
    return last


def _add_tools(found: list[Found], exchanges: list[_Exchange]) -> None:
    """Give bare lists of messages the paste's `tools`. Source code may assign both, and omit the call that sends."""
    tools = next((item.value for item in found if item.label == "tools"), None)
    if not listed(tools):
        return
    for exchange in exchanges:
        if isinstance(exchange.request, list):
            exchange.request = {"messages": exchange.request, "tools": tools}


def _values(exchanges: list[_Exchange], loose: list[Any]) -> list[tuple[str, Any]]:
    if loose and len(exchanges) == 1 and isinstance(exchanges[0].request, list):  # They were appended to the list.
        exchanges[0].request = exchanges[0].request + loose
        loose = []
    values = []
    for exchange in exchanges:
        value = exchange.value()
        if value:
            values.append((f"line {exchange.line}", value))
    if loose:
        values.append(("", loose))
    return values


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
