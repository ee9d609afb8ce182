"""The neutral type. The package's docstring says how to walk it."""

import hashlib
from dataclasses import dataclass, field
from typing import Any, Literal

from loops.core import jsontext

Role = Literal["system", "user", "assistant", "tool", "other"]


@dataclass(slots=True, eq=False)
class Call:
    call_id: str | None  # None if absent, empty or not text.
    tool: str
    arguments: str  # Byte for byte if the file gave text; an object is written out exactly.
    needs_id: bool = True
    free_form: bool = False  # A custom tool takes any text, not JSON.
    built_in: bool = False  # The provider defines the tool, so the request does not name it.
    message_index: int = 0
    result: "Result | None" = field(default=None, repr=False)


@dataclass(slots=True, eq=False)
class Result:
    call_id: str | None
    tool: str | None
    text: str
    is_error: bool = False
    needs_id: bool = True
    message_index: int = 0
    call: Call | None = field(default=None, repr=False)
    repeats: Call | None = field(default=None, repr=False)  # The call that it answers a second time.


@dataclass(slots=True, eq=False)
class Message:
    role: Role
    text: str = ""
    reasoning: str = ""
    calls: tuple[Call, ...] = ()
    results: tuple[Result, ...] = ()
    extras: tuple[Any, ...] = ()  # Images, calls that the provider ran, and whatever is not understood, as parsed.
    index: int = 0
    round: int | None = None  # From 1, on the model's messages.
    reply_id: str | None = None  # Shared by the entries that one reply is split over.
    thread: str = ""  # Empty but in a sub-agent's side chain.
    aside: bool = False  # It neither moves the conversation on nor parts a call from its result.
    in_reply: bool = False  # From the recorded response, so it was never sent.
    wire_faults: tuple[str, ...] = ()  # Rules that its shape breaks if it is sent to Chat Completions.
    raw: Any = None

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
        return "\n\n".join(message.text for message in self.messages if message.text)

    @property
    def reasoning(self) -> str:
        return "\n\n".join(message.reasoning for message in self.messages if message.reasoning)

    @property
    def calls(self) -> list[Call]:
        return [call for message in self.messages for call in message.calls]

    @property
    def stray_results(self) -> list[Result]:
        return [result for message in self.messages for result in message.results if result.call is None]

    @property
    def extras(self) -> list[Any]:
        return [extra for message in self.messages for extra in message.extras]


@dataclass(slots=True)
class Request:
    """What a request says beside its messages. A bare list of messages says nothing."""

    model: str = ""
    instructions: str = ""
    tools: dict[str, Any] | None = None  # Each name's JSON Schema, or None for a tool without one.
    thinking: bool | None = None
    forces_call: bool = False
    history_at_provider: bool = False


@dataclass(slots=True, eq=False)
class Transcript:
    format: str  # chat, responses, anthropic, claude-code, gemini, langchain or pydantic-ai.
    messages: list[Message]
    request: Request = field(default_factory=Request)
    envelope: dict[str, Any] = field(default_factory=dict)  # The record as parsed, less its list of messages.
    place: str = ""  # "line 3" or "record 2", where a file holds records.

    @property
    def calls(self) -> list[Call]:
        return [call for message in self.messages for call in message.calls]

    def turns(self) -> list[Turn]:
        turns: list[Turn] = []
        rounds: dict[int, Turn] = {}
        for message in self.messages:
            if message.round in rounds:
                rounds[message.round].messages.append(message)
                continue
            turns.append(Turn([message]))
            if message.round is not None:
                rounds[message.round] = turns[-1]
        return turns

    def digest(self) -> str:
        """SHA-256 of the content, in hexadecimal."""
        if self.messages and all(message.raw is None for message in self.messages):
            raise ValueError("A transcript read without its raw entries has no digest.")
        digest = hashlib.sha256()
        for value in (self.envelope, *(message.raw for message in self.messages)):
            digest.update(jsontext.dumps(value, sort_keys=True).encode() + b"\n")
        return digest.hexdigest()
