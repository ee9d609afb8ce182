"""Which call started each run of a sub-agent."""

from collections import defaultdict

from loops.transcripts.readers.parts import decoded, mapping
from loops.transcripts.transcript import UNNAMED_CHAIN, Call, Message

_CALLS_LOOKED_BACK = 200


def separate_side_chains(messages: list[Message]) -> None:
    """Give each run in an older Claude Code log a thread of its own, by following each line's parent."""
    threads: dict[str, str] = {}
    runs = 0
    for message in messages:
        if message.thread == UNNAMED_CHAIN and message.line_id:
            if message.parent_line_id not in threads:
                runs += 1
            message.thread = threads.get(message.parent_line_id, f"{UNNAMED_CHAIN} {runs}")
            threads[message.line_id] = message.thread


def link(messages: list[Message]) -> None:
    """Set `started_by` on the first message of each run, where its reader has not. Calls must be paired first."""
    firsts: dict[str, Message] = {}
    for message in messages:
        if message.thread:
            firsts.setdefault(message.thread, message)
    if not firsts:
        return
    starters = _Starters(messages)
    for message in messages:
        if firsts.get(message.thread) is message:
            message.started_by = message.started_by or starters.find(message)
        if message.round is not None:
            starters.note(message)


class _Starters:
    """The calls that have been made so far, any of which may have started a run."""

    def __init__(self, messages: list[Message]) -> None:
        self.by_name: dict[str, Call] = {}  # By its own id, and by that of the run which its result reports.
        self.by_text: dict[str, list[Call]] = defaultdict(list)
        self.made: list[tuple[str, Call]] = []
        self.prompts: dict[str, str] = {}
        for message in messages:
            if message.thread and message.role == "user":
                self.prompts.setdefault(message.thread, message.text.strip())

    def note(self, message: Message) -> None:
        for call in message.calls:
            self.made.append((message.thread, call))
            for name in (call.call_id, call.result.run_id if call.result else ""):
                if name:
                    self.by_name[name] = call
            for value in mapping(decoded(call.arguments)).values():
                if isinstance(value, str) and value.strip():
                    self.by_text[value.strip()].append(call)

    def find(self, first: Message) -> Call | None:
        """The call that the run names, or else the one that holds its prompt, or else the only one that is waiting."""
        named = self.by_name.get(first.thread) or self.by_name.get(first.line_id)
        if named:
            return named
        prompted = self.by_text.get(self.prompts.get(first.thread, ""), [])
        if prompted:
            waiting = [call for call in prompted if _is_waiting(call, first)]
            chosen = waiting[0] if waiting else prompted[0]
            prompted.remove(chosen)
            return chosen
        recent = self.made[-_CALLS_LOOKED_BACK:]
        waiting = [call for thread, call in recent if not thread and _is_waiting(call, first)]
        return waiting[0] if len(waiting) == 1 else None


def _is_waiting(call: Call, first: Message) -> bool:
    return call.result is None or call.result.message_index > first.index
