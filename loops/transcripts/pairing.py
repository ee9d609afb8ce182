"""Which messages make one round, and which result answers which call."""

from collections import deque

from loops.transcripts.transcript import Call, Message, Result

JOINING_FORMATS = ("responses", "codex", "anthropic", "bedrock", "gemini", "interactions")  # Replies in a row are one.


def number_rounds(messages: list[Message], merge_adjacent: bool) -> None:
    """A round is one message, or the lines that share a reply id, or a run of replies that the provider joins."""
    count = 0
    replies: dict[str, int] = {}
    previous: Message | None = None
    for message in messages:
        if message.role == "assistant":
            joins = merge_adjacent and not message.reply_id
            if joins and previous and previous.round and previous.in_reply == message.in_reply:
                message.round = previous.round
            elif message.reply_id in replies:
                message.round = replies[message.reply_id]
            else:
                count += 1
                message.round = count
                if message.reply_id:
                    replies[message.reply_id] = count
        if message.role != "other":
            previous = message


def pair(messages: list[Message]) -> None:
    """Walk in order, because models reuse ids: one map over the whole transcript would cross the results.

    A result that its reader has already given to a call stays with it.
    """
    calls = _Calls()
    for message in messages:
        for call in message.calls:
            call.message_index = message.index
            calls.open(call)
        for result in message.results:
            result.message_index = message.index
            result.at = result.at or (None if message.calls else message.at)
            calls.close(result)


class _Calls:
    """The calls so far. A call waits in several queues, and leaves each when it is found there closed."""

    def __init__(self) -> None:
        self.by_id: dict[str, list[Call]] = {}
        self.by_tool: dict[str, deque[Call]] = {}
        self.without_id: dict[str | None, deque[Call]] = {}  # By tool, and all together under None.
        self.closed_by_id: dict[str | None, Call] = {}
        self.closed_by_tool: dict[str | None, Call] = {}
        self.by_order: deque[Call] = deque()  # Those of a format that needs no ids.

    def open(self, call: Call) -> None:
        if call.tool not in self.by_tool:
            self.by_tool[call.tool] = deque()
        self.by_tool[call.tool].append(call)
        if not call.needs_id:
            self.by_order.append(call)
        if call.call_id:
            self.by_id.setdefault(call.call_id, []).append(call)
        else:
            self.without_id.setdefault(call.tool, deque()).append(call)
            self.without_id.setdefault(None, deque()).append(call)

    def close(self, result: Result) -> None:
        if call := result.call or self._find(result):
            call.result, result.call = result, call
            call.may_wait = call.may_wait or result.is_partial
            self.closed_by_id[call.call_id] = self.closed_by_tool[call.tool] = call
        elif result.call_id:
            result.repeats = self.closed_by_id.get(result.call_id)
        else:
            result.repeats = self.closed_by_tool.get(result.tool)

    def _find(self, result: Result) -> Call | None:
        if result.call_id in self.by_id:
            same_id = self.by_id[result.call_id]
            while same_id and same_id[-1].result and not same_id[-1].result.is_partial:
                same_id.pop()
            return same_id[-1] if same_id else None
        if result.tool and not result.call_id:
            return _oldest_open(self.by_tool.get(result.tool))
        if not result.call_id and (call := _oldest_open(self.by_order)):
            return call
        return _oldest_open(self.without_id.get(result.tool))


def _oldest_open(queue: deque[Call] | None) -> Call | None:
    while queue and queue[0].result and not queue[0].result.is_partial:
        queue.popleft()
    return queue[0] if queue else None
