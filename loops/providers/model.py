"""Which model to ask, where, and how."""

import copy
import math
import re
from collections import Counter
from collections.abc import Mapping, Sequence
from dataclasses import KW_ONLY, dataclass, field
from decimal import Decimal
from typing import TYPE_CHECKING, Any
from urllib.parse import urlsplit

from loops.core.completion import ToolSpec, Usage
from loops.core.prices import cost_of, exact_prices
from loops.providers.formats import FORMATS
from loops.providers.known_models import needs_responses_api, refuses_forced_calls
from loops.providers.profiles import PROFILES, Profile
from loops.providers.shapes import encode
from loops.providers.strict import check_strict
from loops.providers.wire import WireFormat

if TYPE_CHECKING:
    import httpx

MAX_TOOLS = 128
_TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
_HEADER_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]*")
_OWN_HEADERS = ("host", "connection", "content-length", "content-type", "transfer-encoding", "accept-encoding")
# `extra_body` may not set these fields, because the loop relies on them or an option of `Model` sets them.
_OWN_FIELDS = {
    *("model", "messages", "input", "instructions", "tools", "tool_choice", "functions", "function_call", "n"),
    *("stream", "stream_options", "previous_response_id", "conversation", "background"),
    *("max_tokens", "max_completion_tokens", "max_output_tokens", "reasoning_effort"),
}


class _Default(str):
    """The name of the default profile. Its type tells it from the same name when a user has chosen it."""


@dataclass(frozen=True)
class Model:
    """A model at a provider, and the settings of every request to it."""

    name: str
    _: KW_ONLY
    profile: str = _Default("deepseek")
    base_url: str | None = None
    api_key_env: str | None = None
    api: str = ""  # Left out, it is the one that the model needs, or else the profile's.
    stream: bool = False
    thinking: bool = False
    strict: bool = False
    tool_choice: str | None = None
    reasoning_effort: str | None = None
    max_tokens: int | None = None
    extra_body: Mapping[str, Any] | None = field(default=None, hash=False)
    prices: Mapping[str, Decimal | float | str] | None = field(default=None, hash=False)
    timeout: float = 600
    web_search: bool = False
    vision: bool = False
    headers_env: Mapping[str, str] | None = field(default=None, hash=False)

    def __post_init__(self) -> None:
        _need_one_of(self.profile, "profile", tuple(PROFILES))
        if self.api == "":
            object.__setattr__(self, "api", self._default_api())
        self._check_values()
        self._check_address()
        self._check_combinations()
        if self.extra_body is not None:
            self._check_extra_body(self.extra_body)
            object.__setattr__(self, "extra_body", copy.deepcopy(dict(self.extra_body)))
        if self.prices is not None:
            object.__setattr__(self, "prices", exact_prices(self.prices, "Model prices"))
        if self.headers_env is not None:
            object.__setattr__(self, "headers_env", _header_variables(self.headers_env))

    @property
    def rules(self) -> Profile:
        return PROFILES[self.profile]

    @property
    def wire_format(self) -> WireFormat:
        return FORMATS[self.api]

    @property
    def likelier_profile(self) -> str | None:
        """The profile to which the model's name plainly belongs. It is None if the user chose a profile."""
        if not isinstance(self.profile, _Default):
            return None
        for name, profile in PROFILES.items():
            if profile.own_models and re.match(profile.own_models, self.name):
                return name
        return None

    @property
    def key_variable(self) -> str | None:
        return self.api_key_env or self.rules.key_variable

    @property
    def provider_label(self) -> str:
        return self.rules.label

    @property
    def scripted(self) -> bool:
        return False

    @property
    def forces_call(self) -> bool:
        return self.tool_choice not in (None, "none")

    @property
    def signs_history(self) -> bool:
        """Whether its reasoning may be signed over all that came before it, as Claude's is.

        A gateway may call Claude by any name. DeepSeek imitates Claude's API, and signs nothing.
        """
        return "claude" in self.name.lower() or (self.api == "messages" and not self.rules.thinking_switch)

    @property
    def url(self) -> str:
        base = urlsplit(self.base_url or self.rules.base_url or "")
        path = base.path.rstrip("/")
        beta = self.rules.strict_path
        if self.strict and self.api == "chat" and beta:
            at_provider = base.netloc == urlsplit(self.rules.base_url).netloc
            path = beta if at_provider else path.removesuffix(beta) + beta
        return base._replace(path=path + self.wire_format.path).geturl()

    def _transport(self) -> "httpx.BaseTransport | None":
        """Return a transport that answers in place of the network. Only a scripted model has one."""
        return None

    def cost(self, usage: Usage) -> Decimal | None:
        """Return what this usage costs, or None if the model has no prices or the provider gave no counts."""
        return cost_of(usage, self.prices)

    def check_tools(self, specs: Sequence[ToolSpec]) -> None:
        """Raise ValueError if these tools cannot be offered under these settings."""
        names = Counter(spec.name for spec in specs)
        if len(specs) > MAX_TOOLS:
            raise ValueError(f"A model takes at most {MAX_TOOLS} tools, not {len(specs)}.")
        for spec in specs:
            if not _TOOL_NAME.fullmatch(spec.name):
                raise ValueError(f"Tool {spec.name!r}: a name is 1 to 64 ASCII letters, digits, _ or -.")
            if names[spec.name] > 1:
                raise ValueError(f"Two tools are named {spec.name}.")
        if self.strict:
            check_strict(specs, self.rules.strict_limits)
        if self.web_search and self.api == "messages":
            _need("web_search" not in names, "web_search", "cannot be offered beside a tool of that name")
        if self.forces_call and self.api == "messages":
            rule = f"cannot force a call: {self.name} refuses that. Ask for the call in the instructions"
            _need(not refuses_forced_calls(self.name), "tool_choice", rule)
        if self.tool_choice == "required":
            _need(specs, "tool_choice", "is 'required', but there are no tools")
        elif self.forces_call:
            _need(self.tool_choice in names, "tool_choice", f"names {self.tool_choice!r}, but there is no such tool")

    def _default_api(self) -> str:
        if self.profile == "openai" and needs_responses_api(str(self.name), self.reasoning_effort):
            return "responses"
        return self.rules.api

    def _check_values(self) -> None:
        _need(isinstance(self.name, str) and self.name.strip(), "name", "must be the model's name at the provider")
        _need_one_of(self.api, "api", tuple(FORMATS))
        for flag in ("stream", "thinking", "strict", "web_search", "vision"):
            _need(isinstance(getattr(self, flag), bool), flag, "must be True or False")
        _need(type(self.timeout) in (int, float) and 0 < self.timeout < math.inf, "timeout", "must be seconds above 0")
        if self.max_tokens is not None:
            _need(type(self.max_tokens) is int and self.max_tokens > 0, "max_tokens", "must be a whole number above 0")
        if self.reasoning_effort is not None:
            _need_one_of(self.reasoning_effort, "reasoning_effort", self.rules.efforts)
        if self.tool_choice is not None:
            known = isinstance(self.tool_choice, str) and _TOOL_NAME.fullmatch(self.tool_choice)
            rule = "must be 'required', 'none' or a tool's name; leave it out to let the model choose"
            _need(known and self.tool_choice != "auto", "tool_choice", rule)
        if self.api_key_env is not None:  # The value is not repeated: it may be the key itself.
            named = isinstance(self.api_key_env, str) and self.api_key_env.isidentifier()
            _need(named, "api_key_env", "must be the name of an environment variable, not the key")

    def _check_address(self) -> None:
        if self.base_url is None:
            _need(self.rules.base_url, "base_url", f"is needed for the {self.profile} profile")
            at_home = self.api != "messages" or self.rules.api == "messages"
            _need(at_home, "base_url", f"is needed for api='messages' under the {self.profile} profile")
            return
        _need(_is_http_url(self.base_url), "base_url", "must be an http or https URL")
        base = urlsplit(self.base_url)
        _need("@" not in base.netloc, "base_url", "must hold no credentials; name the key's variable in api_key_env")
        endpoint = self.wire_format.path
        _need(not base.path.rstrip("/").endswith(endpoint), "base_url", f"must end before {endpoint}")

    def _check_combinations(self) -> None:
        if self.rules.thinking_switch:
            _need(self.thinking or not self.reasoning_effort, "reasoning_effort", "needs thinking=True")
        if self.api == "messages" or (self.rules.thinking_switch and self.api == "chat"):
            rule = f"cannot force a call with thinking=True: {self.rules.label} refuses it"
            _need(not (self.thinking and self.forces_call), "tool_choice", rule)
        if self.web_search:
            offered = self.rules.web_search and self.api in ("messages", "responses")
            _need(offered, "web_search", "needs profile='deepseek' and api='messages'")

    def _check_extra_body(self, extra: Mapping[str, Any]) -> None:
        _need(isinstance(extra, Mapping), "extra_body", "must be a dict")
        own = _OWN_FIELDS | self.wire_format.own_fields(self)
        if self.rules.thinking_switch:
            own |= {"thinking", "reasoning"}
        if self.rules.names_user:
            own |= {"user_id", "user"}
        _need(own.isdisjoint(extra), "extra_body", f"cannot set {', '.join(sorted(own.intersection(extra)))}")
        try:
            encode(dict(extra))
        except (TypeError, ValueError) as error:
            raise ValueError(f"Model extra_body must be JSON: {error}.") from None


def _need(condition: object, option: str, rule: str) -> None:
    if not condition:
        raise ValueError(f"Model {option} {rule}.")


def _need_one_of(value: object, option: str, choices: tuple[str, ...]) -> None:
    _need(value in choices, option, f"must be one of {', '.join(choices)}, not {value!r}")


def _is_http_url(url: object) -> bool:
    if not isinstance(url, str) or not url.isprintable() or " " in url:
        return False
    try:
        parts = urlsplit(url)
        return parts.scheme in ("http", "https") and bool(parts.hostname) and parts.port != 0
    except ValueError:
        return False


def _header_variables(headers: Mapping[str, str]) -> dict[str, str]:
    """Check and copy `headers_env`. No error quotes a value, since a user may have put the secret itself there."""
    _need(isinstance(headers, Mapping), "headers_env", "must map headers to environment variables")
    for name, variable in headers.items():
        _need(isinstance(name, str) and _HEADER_NAME.fullmatch(name), "headers_env", "must have header names as keys")
        _need(name.lower() not in _OWN_HEADERS, "headers_env", f"cannot set {name}")
        named = isinstance(variable, str) and variable.isidentifier()
        _need(named, "headers_env", f"must give {name} the name of an environment variable, not its value")
    return dict(headers)
