"""A model played by a function, for demos and tests. Its replies pass through the same code as a provider's."""

import secrets
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

from loops.core import jsontext
from loops.providers.model import Model
from loops.providers.shapes import Json

if TYPE_CHECKING:
    import httpx

Script = Callable[[Json], "Json | httpx.Response"]


@dataclass(frozen=True, init=False)
class ScriptedModel(Model):
    """`script` gets each Chat Completions request, decoded, and returns the reply's body or a whole response."""

    script: Script = field(kw_only=True)

    def __init__(self, script: Script, name: str = "scripted", **options: Any) -> None:
        if not callable(script):
            raise ValueError("ScriptedModel script must be a function from a request to a reply.")
        if options.get("api", "chat") != "chat":
            raise ValueError("ScriptedModel api must be chat.")
        object.__setattr__(self, "script", script)
        options.setdefault("base_url", "http://scripted.invalid")
        options["api"] = "chat"
        options["headers_env"] = None
        super().__init__(name, **options)

    @property
    def key_variable(self) -> None:
        return None

    @property
    def provider_label(self) -> str:
        return "scripted offline model"

    @property
    def scripted(self) -> bool:
        return True

    def _transport(self) -> "httpx.BaseTransport":
        import httpx

        def play(request: httpx.Request) -> httpx.Response:
            reply = self.script(jsontext.loads(request.content.decode()))
            if isinstance(reply, dict):
                return httpx.Response(200, text=jsontext.dumps({"model": self.name, **reply}))
            if isinstance(reply, httpx.Response):
                return reply
            raise TypeError(f"A script returns a dict or an httpx.Response, not {type(reply).__name__}.")

        return httpx.MockTransport(play)


def call(name: str, arguments: Json | str, *, call_id: str | None = None) -> Json:
    """A tool call. Text is sent exactly as given; the id is a new one unless you give it."""
    text = arguments if isinstance(arguments, str) else jsontext.dumps(arguments)
    call_id = f"call_{secrets.token_hex(6)}" if call_id is None else call_id
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": text}}


def completion(finish_reason: str | None, text: str | None = None, calls: Iterable[Json] = ()) -> Json:
    message: Json = {"role": "assistant", "content": text}
    if proposed := list(calls):
        message["tool_calls"] = proposed
    return {"choices": [{"index": 0, "finish_reason": finish_reason, "message": message}]}


def propose(*calls: Json) -> Json:
    return completion("tool_calls", None, calls)


def answer(text: str) -> Json:
    return completion("stop", text)
