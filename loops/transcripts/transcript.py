"""The neutral types into which every format is read. The package's docstring says how to walk them."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator
from dataclasses import dataclass, field
from datetime import datetime
from typing import Any, Literal

from loops.core import jsontext
from loops.core.completion import Usage

Role = Literal["system", "user", "assistant", "tool", "other"]
# A quirk is a shape that some API refuses. A reader only notes it, since it does not know where the entry is going, and
# `refusals` decides whether it is a fault.
Quirk = Literal[
    "no_type",  # A call or an item has no `type`.
    "flat",  # A call's name and arguments stand beside its id, and not under `function`.
    "object_arguments",  # A call's arguments are an object, and not JSON text.
    "no_reasoning_content",  # An assistant's message lacks that key.
    "empty_assistant",  # An assistant's message has neither content nor calls.
    "empty_tool_calls",  # `tool_calls` is an empty list.
    "non_string_result",  # A result in Chat Completions is neither a string nor a list of text parts.
    "object_result",  # A result in Responses or Messages is neither text nor a list.
    "object_wanted",  # A result for Gemini is not an object.
    "text_before_result",  # Other content stands before a result in the same message.
    "reasoning",  # It is a Responses reasoning item without an id.
    "stored_reasoning",  # It is such an item with an id, so the provider has kept it.
]
_MISREAD_PREFIX = b"2\n"  # Starts the digest of a transcript that the first release misread.
_DIGEST_BATCH = 1000  # How many entries are written out as JSON at a time.
NO_WORDS = "(A picture or a file, with no words.)"
UNNAMED_CHAIN = "side"  # The thread of a line that says only that it is in some side chain.


@dataclass(slots=True, eq=False)
class Call:
    """A model's request to run a tool."""

    call_id: str | None  # None if absent, empty or not text.
    tool: str
    arguments: str  # Byte for byte if the file gave text; an object is written out exactly.
    needs_id: bool = True
    free_form: bool = False  # A custom tool takes any text, not JSON.
    built_in: bool = False  # The provider defines the tool, so the request does not name it.
    may_wait: bool = False  # The conversation may go on without its result, as it does past an `async` call.
    signed: bool = False  # It carries Gemini's thought signature.
    quirks: tuple[Quirk, ...] = ()
    message_index: int = 0
    result: "Result | None" = field(default=None, repr=False)


@dataclass(slots=True, eq=False)
class Result:
    """What the model was told about a call."""

    call_id: str | None
    tool: str | None
    text: str
    is_error: bool = False
    needs_id: bool = True
    may_stray: bool = False  # It need not answer a call.
    is_partial: bool = False  # The tool is still running, and a later result takes this one's place.
    started_at: datetime | None = None  # When the tool was entered.
    at: datetime | None = None  # When it returned.
    run_id: str = ""  # The id of the sub-agent's run that it reports on, if the file gives one.
    message_index: int = 0
    call: Call | None = field(default=None, repr=False)
    repeats: Call | None = field(default=None, repr=False)  # The call that it answers a second time.


@dataclass(slots=True, eq=False)
class Message:
    """One entry of the file's own list, or one of the several replies that a single entry holds."""

    role: Role
    text: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    results: tuple[Result, ...] = ()
    extras: tuple[Any, ...] = ()  # Images, calls that the provider ran, and whatever is not understood, as parsed.
    unread: tuple[str, ...] = ()  # Words for each part or key that may hold a call, and that no reader understood.
    instructions: str = ""  # Where each entry repeats the system prompt, it is kept on those that change it.
    index: int = 0
    then: tuple["Message", ...] = ()  # A reader puts here the further messages that the same entry holds.
    continues: bool = False  # It is such a further message, so it shares the index of the message before it.
    round: int | None = None  # Counted from 1. Only the model's messages have one.
    reply_id: str | None = None  # Shared by the entries that one reply is split over.
    thread: str = ""  # Tells one run of a sub-agent from another. It is empty for the main agent.
    sub_agent: str = ""  # That sub-agent's name, if it has one.
    started_by: Call | None = None  # On the first message of a run: the call that started it, if that is known.
    line_id: str = ""  # The file's own id for a sub-agent's entry or run.
    parent_line_id: str = ""  # The file's own id for the entry before it.
    started_at: datetime | None = None  # When the model was asked.
    at: datetime | None = None  # When the message was complete.
    model: str = ""
    usage: Usage | None = None
    aside: bool = False  # It neither moves the conversation on nor parts a call from its result.
    aside_as: str = ""  # In a recording: why a user's message is not the customer's, as `histories.Aside` says it.
    in_reply: bool = False  # From the recorded response, so it was never sent.
    named_role: str = ""  # The role as the entry spells it.
    quirks: tuple[Quirk, ...] = ()
    misread_before: bool = False  # The first release lost or mistook its calls or results. See `Transcript.digest`.
    raw: Any = None  # The entry as it was parsed.

    @property
    def calls_and_results(self) -> tuple[Call | Result, ...]:
        return (*self.calls, *self.results)

    @property
    def raw_json(self) -> str:
        return jsontext.dumps(self.raw)


@dataclass(slots=True)
class Turn:
    """One reply of the model, or one entry of any other kind."""

    messages: list[Message]

    @property
    def role(self) -> Role:
        return self.messages[0].role

    @property
    def round(self) -> int | None:
        return self.messages[0].round

    @property
    def text(self) -> str:
        if len(self.messages) == 1:
            return self.messages[0].text
        return "\n\n".join(message.text for message in self.messages if message.text)

    @property
    def is_wordless(self) -> bool:
        """Whether a user sent only something that is not text, such as a photo."""
        first = self.messages[0]
        return self.role == "user" and bool(first.extras) and not (first.results or self.text.strip())

    @property
    def words(self) -> str:
        """Its text, or words in its place: a customer who sends only a photo has said something too."""
        return NO_WORDS if self.is_wordless else self.text

    @property
    def reasoning(self) -> str:
        return "\n\n".join([message.reasoning for message in self.messages if message.reasoning])

    @property
    def calls(self) -> list[Call]:
        return [call for message in self.messages for call in message.calls]

    @property
    def stray_results(self) -> list[Result]:
        return [result for message in self.messages for result in message.results if result.call is None]

    @property
    def extras(self) -> list[Any]:
        return [extra for message in self.messages for extra in message.extras]

    @property
    def sub_agent(self) -> str:
        """The name of the sub-agent whose turn this is. It is empty for the main agent."""
        first = self.messages[0]
        return first.sub_agent or first.thread

    @property
    def started_at(self) -> datetime | None:
        return self.messages[0].started_at

    @property
    def at(self) -> datetime | None:
        for message in reversed(self.messages):
            if message.at:
                return message.at
        return None

    @property
    def model(self) -> str:
        for message in self.messages:
            if message.model:
                return message.model
        return ""

    @property
    def usage(self) -> Usage | None:
        """The last usage among the messages. A log repeats it on each line of a reply, and the last is the fullest."""
        for message in reversed(self.messages):
            if message.usage:
                return message.usage
        return None


@dataclass(slots=True)
class Request:
    """What a request says beside its messages. A bare list of messages says nothing."""

    model: str = ""
    instructions: str = ""
    tools: dict[str, Any] | None = None  # Each name's JSON Schema, or None for a tool without one.
    has_more_tools: bool = False  # It has tools that are not listed: a toolset's members, or what a trace left out.
    declarations: list[Any] = field(default_factory=list)  # The tools as they were written.
    entries: list[Any] = field(default_factory=list)  # The messages as they were written, if it has a list of them.
    settings: dict[str, Any] = field(default_factory=dict)  # Its keys as they were written.
    api: str = ""  # The format of the API that it was written for. Empty for a log, a data set or a bare list.
    thinking: bool | None = None
    forces_call: bool = False
    forced_tool: str = ""
    history_at_provider: bool = False


@dataclass(slots=True, eq=False)
class Transcript:
    """One conversation, with everything that the file says about it."""

    format: str  # docs/lint.md lists them.
    messages: list[Message]
    request: Request = field(default_factory=Request)
    envelope: dict[str, Any] = field(default_factory=dict)  # The record as parsed, less its list of messages.
    place: str = ""  # "line 3" or "record 2", where a file holds records.
    taken_as: str = ""  # How input that was not plain JSON was read: "a curl command".
    unread: tuple[str, ...] = ()  # As on a message, for what stands around the messages.
    cut_attributes: tuple[str, ...] = ()  # Words for each attribute of a trace that a length limit has cut.
    refusal: str = ""  # The provider's error, where one was recorded.
    error_codes: tuple[str, ...] = ()  # That error's HTTP status, code and type, as far as they were recorded.
    is_cut: bool = False  # The reply is a stream that ends early.
    capture_hint: str = ""  # Set where a trace holds no content: which setting turns that on.

    @property
    def entries(self) -> list[Message]:
        """The first message of each entry of the file's own list, so that `entries[i].index == i`."""
        return [message for message in self.messages if not message.continues]

    @property
    def notes(self) -> list[str]:
        """What a reader should know beside the findings, in sentences."""
        notes = []
        if self.taken_as not in ("", "JSON"):
            notes.append(f"Read as {self.taken_as}.")
        if self.is_cut:
            notes.append("The reply's stream ends early, so this is only what had arrived.")
        if self.capture_hint:
            notes.append(f"The trace does not hold what was said. {self.capture_hint}")
        return notes

    @property
    def calls(self) -> list[Call]:
        return [call for message in self.messages for call in message.calls]

    def turns(self) -> list[Turn]:
        """Every message once, in the order for showing, with the messages of one round gathered into one turn."""
        turns: list[Turn] = []
        rounds: dict[int, Turn] = {}
        for message in _in_showing_order(self.messages):
            if message.round in rounds:
                rounds[message.round].messages.append(message)
                continue
            turns.append(Turn([message]))
            if message.round is not None:
                rounds[message.round] = turns[-1]
        return turns

    def earlier_digests(self) -> list[str]:
        """The digests that it had when it was one entry long, two entries long, and so on, if it has only grown."""
        plain = hashlib.sha256()
        misread = hashlib.sha256(_MISREAD_PREFIX)
        first_misread = next((each.index for each in self.messages if each.misread_before), len(self.messages))
        digests = []
        lines = jsontext.dumps_each([self.envelope, *(each.raw for each in self.entries[:-1])], sort_keys=True)
        for index, line in enumerate(lines, -1):  # The envelope comes before entry 0.
            data = f"{line}\n".encode()
            plain.update(data)
            misread.update(data)
            if index >= first_misread:
                digests.append(misread.hexdigest())
            elif index >= 0:
                digests.append(plain.hexdigest())
        return digests

    def digest(self) -> str:
        """SHA-256 of the envelope and the entries, in hexadecimal. Stored imports are known by it, so never change it.

        A file that the first release misread is the one exception. It gets another digest than it had then, so that
        the faulty import does not stand in for a right one.
        """
        if self.messages and all(message.raw is None for message in self.messages):
            raise ValueError("A transcript read without its raw entries has no digest.")
        digest = hashlib.sha256()
        if any(message.misread_before for message in self.messages):
            digest.update(_MISREAD_PREFIX)
        values = [self.envelope, *(message.raw for message in self.entries)]
        for start in range(0, len(values), _DIGEST_BATCH):
            lines = jsontext.dumps_each(values[start : start + _DIGEST_BATCH], sort_keys=True)
            digest.update("\n".join([*lines, ""]).encode())
        return digest.hexdigest()


def _in_showing_order(messages: list[Message]) -> Iterator[Message]:
    """Move each run of a sub-agent, whole, to follow the reply that started it.

    A run that no known call started stays where it is.
    """
    runs: dict[str, list[Message]] = defaultdict(list)
    for message in messages:
        runs[message.thread].append(message)
    if runs.keys() <= {""}:
        yield from messages
        return
    round_of_call = {call: message.round for message in messages for call in message.calls}
    started_in_round: dict[int, list[str]] = defaultdict(list)
    for thread, run in runs.items():
        starter = run[0].started_by
        number = round_of_call.get(starter) if starter else None
        if thread and number is not None:
            started_in_round[number].append(thread)
    moved = {thread for threads in started_in_round.values() for thread in threads}
    # This uses a stack and not recursion, since sub-agents can be nested deeper than Python's limit.
    stack = [message for message in reversed(messages) if message.thread not in moved]
    while stack:
        message = stack.pop()
        yield message
        for thread in reversed(started_in_round.pop(message.round or 0, [])):
            stack += reversed(runs[thread])
    # Anything left comes from a damaged trace, in which runs start each other.
    for threads in started_in_round.values():
        for thread in threads:
            yield from runs[thread]
