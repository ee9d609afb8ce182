"""A conversation as the loop sees it, whatever wire format carries it."""

from dataclasses import dataclass
from typing import Any

from loops.core.vocabulary import StopReason


@dataclass(frozen=True)
class ProposedCall:
    """One call, as the model sent it. A part that was absent, null or of the wrong type is None."""

    call_id: str | None
    name: str | None
    arguments: str | None  # Byte for byte as sent; an object sent in place of text is written out exactly.
    kind: str | None = "function"
    sent_as_object: bool = False


@dataclass(frozen=True)
class Usage:
    """Token counts. A count that the provider left out is unknown, not zero."""

    input: int | None = None  # Cached tokens included.
    cached_input: int | None = None
    output: int | None = None  # Reasoning tokens included.
    reasoning: int | None = None
    total: int | None = None
    cache_write: int | None = None  # Of the input, what was written to the cache.


@dataclass(frozen=True)
class Completion:
    """A whole reply of the model, not yet judged."""

    finish_reason: str  # In Chat Completions' words.
    text: str | None
    calls: tuple[ProposedCall, ...] = ()
    reasoning: str | None = None
    provider_calls: tuple[dict[str, Any], ...] = ()  # Ran at the provider: shown and replayed, never dispatched.
    message: str = "{}"  # The whole assistant message, or the list of output items, as JSON text.
    refusal: str = ""  # Why the provider withheld the reply, if it says.


@dataclass(frozen=True)
class Failure:
    """A request that brought no completion."""

    message: str  # The provider's or the transport's words, with the API key scrubbed.
    stop_reason: StopReason | None = None  # None: another attempt may succeed.
    retry_after: float | None = None
    possibly_billed: bool = False  # We gave up on a request that the provider may have finished.


@dataclass(frozen=True)
class Exchange:
    """One request and what came of it."""

    outcome: Completion | Failure
    status: int | None = None
    request_id: str = ""
    resolved_model: str = ""
    usage: Usage = Usage()


@dataclass(frozen=True)
class Draft:
    """What a stream has brought so far. It is shown, and never acted on."""

    text: str = ""
    calls: tuple[ProposedCall, ...] = ()
    thinking: bool = False  # Reasoning has come. Its words stay out, since not only developers see a draft.


@dataclass(frozen=True)
class ToolSpec:
    """A tool as it is advertised."""

    name: str
    description: str
    parameters: dict[str, Any]


@dataclass(frozen=True)
class Picture:
    media_type: str
    data: str  # In base64.


@dataclass(frozen=True)
class UserTurn:
    text: str
    pictures: tuple[Picture, ...] = ()


@dataclass(frozen=True)
class StaffTurn:
    """What a member of staff told the user."""

    name: str
    text: str


@dataclass(frozen=True)
class AnsweredCall:
    wire_id: str  # The provider's id, or our alias for it.
    name: str
    arguments: str | None
    result: str  # The text that the model is told.
    failed: bool = False


@dataclass(frozen=True)
class AssistantTurn:
    """An accepted round, with one result for each of its calls, in proposal order."""

    text: str | None
    calls: tuple[AnsweredCall, ...] = ()
    reasoning: str | None = None
    message: str = "{}"  # Completion.message, for its opaque fields. It may stem from another API, or be "{}".
    reasoning_scope: str = ""  # `Conversation.reasoning_scope` when the model was asked for this round.


Turn = UserTurn | StaffTurn | AssistantTurn
