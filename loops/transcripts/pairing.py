"""Which messages make one round, and which result answers which call."""

from collections import deque

from loops.transcripts.transcript import Call, Message, Result

# The formats in which several of the model's messages in a row are one reply.
JOINING_FORMATS = ("responses", "codex", "anthropic", "bedrock", "gemini", "interactions")


def number_rounds(messages: list[Message], merge_adjacent: bool) -> None:
    """Give each of the model's messages its round.

    A round is one message, or the lines that share a reply id, or, with `merge_adjacent`, several messages in a row.
    """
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
    """Give each result to the call that it answers.

    This walks in order, because models reuse ids, and one map over the whole transcript would cross the results. A
    result that its reader has already given to a call stays with it.
    """
    calls = _Calls()
    for message in messages:
        for call in message.calls:
            call.message_index = message.index
            calls.open(call)
        for result in message.results:
            result.message_index = message.index
            if not result.at and not message.calls:  # Beside calls, the message's time is theirs.
                result.at = message.at
            calls.close(result)


class _Calls:
    """The calls so far, indexed in each way by which a result may refer to one.

    A call waits in several queues. It is not removed when it is answered, but when a search next finds it there.
    """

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
        call = result.call or self._find(result)
        if call:
            call.result, result.call = result, call
            call.may_wait = call.may_wait or result.is_partial
            self.closed_by_id[call.call_id] = self.closed_by_tool[call.tool] = call
        elif result.call_id:
            result.repeats = self.closed_by_id.get(result.call_id)
        else:
            result.repeats = self.closed_by_tool.get(result.tool)

    def _find(self, result: Result) -> Call | None:
        """The latest open call with the result's id, or else the oldest open call that it could answer."""
        if result.call_id in self.by_id:
            same_id = self.by_id[result.call_id]
            while same_id and same_id[-1].result and not same_id[-1].result.is_partial:
                same_id.pop()
            return same_id[-1] if same_id else None
        if result.tool and not result.call_id:
            return _oldest_open(self.by_tool.get(result.tool))
        if not result.call_id:
            call = _oldest_open(self.by_order)
            if call:
                return call
        return _oldest_open(self.without_id.get(result.tool))


def _oldest_open(queue: deque[Call] | None) -> Call | None:
    while queue and queue[0].result and not queue[0].result.is_partial:
        queue.popleft()
    return queue[0] if queue else None
