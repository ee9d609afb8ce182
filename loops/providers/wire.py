"""What a wire format must do, and what the formats share. `formats.py` lists them."""

from collections.abc import Sequence
from typing import TYPE_CHECKING, Protocol

from loops.core.arguments import ArgumentError, parse_arguments
from loops.core.completion import AnsweredCall, AssistantTurn, Completion, Draft, Failure, Picture, ToolSpec
from loops.providers.profiles import Profile
from loops.providers.shapes import Json
from loops.providers.strict import narrow

if TYPE_CHECKING:
    from loops.providers.model import Model


class Stream(Protocol):
    """Assembles a stream's events into the reply that it would have been unstreamed."""

    @property
    def finished(self) -> bool:
        """The reply is whole, even if the connection breaks now."""

    @property
    def ended(self) -> bool:
        """No event that matters can follow."""

    def take(self, event: Json) -> None: ...

    def draft(self) -> Draft: ...

    def reply(self) -> Json: ...


class WireFormat(Protocol):
    """One API's JSON. A format keeps no state, and learns a server's quirks from the model's profile."""

    path: str
    history_field: str
    # Whether consecutive entries of one role must be joined into one. If so, the last field of each entry must be its
    # list of content, because `Conversation` joins them by appending to the encoded bytes.
    roles_alternate: bool

    def headers(self, model: "Model", key: str) -> dict[str, str]: ...

    def own_fields(self, model: "Model") -> set[str]:
        """The fields that `extra_body` may not set in this format alone."""

    def opening(self, model: "Model", system: str, tools: Sequence[ToolSpec], user_key: str) -> Json:
        """The request before anyone has spoken. Its history holds the system message, if that belongs there."""

    def tool_choice(self, choice: str) -> Json | str: ...

    def user_entry(self, text: str, pictures: Sequence[Picture] = ()) -> Json: ...

    def assistant_entries(self, model: "Model", turn: AssistantTurn) -> list[Json]:
        """Write the entries for one round of the model, followed by those for its calls' results."""

    def stream(self) -> Stream: ...

    def read(self, reply: Json, rules: Profile) -> Completion | Failure: ...


def bearer(key: str) -> dict[str, str]:
    return {"Authorization": f"Bearer {key}"} if key else {}


def system_entries(system: str) -> list[Json]:
    return [{"role": "system", "content": system}] if system else []


def data_url(picture: Picture) -> str:
    return f"data:{picture.media_type};base64,{picture.data}"


def advertised(model: "Model", spec: ToolSpec, schema_field: str = "parameters") -> Json:
    """Describe a tool as it is offered to the model. In strict mode its schema is narrowed to what the server takes."""
    function = {"name": spec.name, "description": spec.description, schema_field: spec.parameters}
    if not model.strict:
        return function
    return function | {schema_field: narrow(spec, model.rules.strict_limits), "strict": True}


def replayed_arguments(model: "Model", call: AnsweredCall) -> str:
    """Return a past call's arguments as they are sent back in the history.

    That is the text as it came, which keeps the provider's cache warm. The exception is text that this server would
    refuse, which is replaced by an empty object.
    """
    if call.arguments is None or (model.rules.lenient and not call.arguments.strip()):
        return "{}"
    return object_text(call.arguments) if model.rules.parses_history else call.arguments


def object_text(arguments: str) -> str:
    """The text if it is one JSON object, or else an empty one."""
    try:
        parse_arguments(arguments)
    except ArgumentError:
        return "{}"
    return arguments
