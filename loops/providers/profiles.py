"""How servers differ, as data: a new provider is one row."""

from dataclasses import dataclass

from loops.core.judge import MAX_LENIENT_ID_LENGTH
from loops.core.vocabulary import StopReason

_ID_CHARACTER = r"[^\x00-\x20\x7f\ud800-\udfff]"
# How OpenAI, Anthropic, Gemini and OpenRouter say that they do not serve the place that a request came from.
REFUSED_REGION = (
    "country, region, or territory|unsupported countries|location is not supported|not available in your region"
)
_RETRY = None
_AUTH, _BALANCE = StopReason.PROVIDER_AUTH, StopReason.PROVIDER_BALANCE
_REJECTED, _FILTERED = StopReason.PROVIDER_REJECTED, StopReason.CONTENT_FILTER


@dataclass(frozen=True)
class ErrorRule:
    """An error that does not mean what its HTTP status says. Of a profile's rules, the first that fits decides."""

    stop_reason: StopReason | None  # None: try again.
    status: int | None = None
    code: str = ""  # A pattern for the whole of one of the error's codes, types or reasons.
    words: str = ""  # A pattern for a part of its message.
    asks_to_wait: bool = False  # The rule fits only an error that says when to try again.


# OpenAI's and Azure's codes, which servers of every kind have taken up.
_USUAL_ERRORS = (
    ErrorRule(_BALANCE, code="insufficient_quota|billing_hard_limit_reached|billing_not_active"),
    ErrorRule(_BALANCE, code="credit_balance_exhausted|(organization|project|api_key)_(spend|usage)_limit_exceeded"),
    ErrorRule(_FILTERED, code="content_filter|content_policy_violation|ResponsibleAIPolicyViolation|ContentFiltered"),
    ErrorRule(_REJECTED, code="context_length_exceeded|invalid_prompt|invalid_(base64_)?image.*|image_too_.*"),
    ErrorRule(_RETRY, code="tool_use_failed"),  # Groq reports the model's bad call as if the request were at fault.
)
_GEMINI_ERRORS = (
    ErrorRule(_AUTH, code="API_KEY_INVALID"),
    ErrorRule(_AUTH, 400, words="valid API key|API key (not|exp)"),
)
_GROQ_ERRORS = (ErrorRule(_RETRY, 498), ErrorRule(_BALANCE, code="blocked_api_access"))  # 498: the flex tier is full.
_OPENROUTER_ERRORS = (
    ErrorRule(_RETRY, 402, code="in_flight_budget_exhausted|openrouter_in_flight_budget"),
    ErrorRule(_BALANCE, code="weight_exceeds_budget|openrouter_(credits|key_limit|guardrail_budget|workspace_budget)"),
)
_ANTHROPIC_ERRORS = (
    ErrorRule(_BALANCE, 400, words="credit balance is too low|reached your specified (workspace )?API usage limits"),
    ErrorRule(_BALANCE, code="enforced_spend_limit_reached"),  # A 429 that lasts until the month ends.
)
_GEMINI_FINISHES = (
    (".*MALFORMED_FUNCTION_CALL|malformed_function_call", "aborted"),
    ("content_filter: .*|(IMAGE_)?(SAFETY|RECITATION|PROHIBITED_CONTENT)|BLOCKLIST|SPII", "content_filter"),
)


@dataclass(frozen=True)
class StrictLimits:
    """What a server's strict mode takes. The counts are for all the tools of a request together."""

    tools: int | None = None
    unions: int | None = None  # Parameters that have more than one type, null included.
    bounds: bool = True  # A number's minimum and maximum.
    all_patterns: bool = True  # Lookarounds, backreferences and word boundaries.
    beside_any_of: bool = True  # Keywords such as `type` in the same object as `anyOf`.


@dataclass(frozen=True)
class Profile:
    """One kind of server, and its quirks. In the comments below, "it" is the server."""

    label: str
    base_url: str | None = None
    key_variable: str | None = None
    api: str = "chat"  # The wire format that it speaks unless it is told otherwise.
    own_models: str = ""  # A pattern for the start of names that plainly belong here.
    errors: tuple[ErrorRule, ...] = _USUAL_ERRORS
    finish_reasons: tuple[tuple[str, str], ...] = ()  # Patterns for its own, each with the usual word for it.
    lenient: bool = True  # Its calls need mending: ids, `type`, `stop` beside calls, empty arguments.
    # The default is long, because LiteLLM keeps Gemini's thought signature in a call's id.
    call_id: str = f"{_ID_CHARACTER}{{1,{MAX_LENIENT_ID_LENGTH}}}"  # The ids that it takes back.
    efforts: tuple[str, ...] = ("none", "default", "minimal", "low", "medium", "high", "xhigh", "max")
    thinking_switch: bool = False  # It is told whether to think, and wants its reasoning back on every message.
    names_user: bool = False  # It takes a key for the user on whose behalf a request is made.
    strict_path: str = ""  # Where Chat Completions' strict mode is served.
    strict_limits: StrictLimits = StrictLimits()
    caches_on_request: bool = False  # It caches only the prompts that are marked for it.
    max_tokens_field: str = "max_tokens"
    asks_stream_usage: bool = True
    echoed: tuple[str, ...] = ()  # Fields of a message or call that go back as they came.
    signs_calls: bool = False  # It wants a thought signature on the first call of each round.
    parses_history: bool = True  # Past arguments that are no JSON object fail every later request.
    user_may_follow_result: bool = True  # It takes a user's message straight after a tool's result.
    seals_reasoning: bool = False  # Responses: reasoning can be replayed only in encrypted form.
    web_search: bool = False


PROFILES = {
    "deepseek": Profile(
        "DeepSeek",
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        lenient=False,
        call_id=_ID_CHARACTER + "{1,200}",
        efforts=("low", "high", "max"),
        thinking_switch=True,
        names_user=True,
        # Users of this beta report a 400 for a strict tool that has no parameters. Give the tool one.
        strict_path="/beta",
        parses_history=False,
        web_search=True,
    ),
    "anthropic": Profile(
        "Anthropic",
        "https://api.anthropic.com/v1",
        "ANTHROPIC_API_KEY",
        api="messages",
        own_models="claude-",
        errors=(
            *_ANTHROPIC_ERRORS,
            # Inside a stream, only its type tells what an error is.
            ErrorRule(_AUTH, code="authentication_error|permission_error"),
            ErrorRule(_BALANCE, code="billing_error"),
            ErrorRule(_REJECTED, 500, code="invalid_request_error|not_found_error|request_too_large"),
            *_USUAL_ERRORS,
        ),
        call_id="[A-Za-z0-9_-]{1,200}",
        efforts=("low", "medium", "high", "xhigh", "max"),
        names_user=True,
        strict_limits=StrictLimits(tools=20, unions=16, bounds=False, all_patterns=False, beside_any_of=False),
        caches_on_request=True,
    ),
    "openai": Profile(
        "OpenAI",
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        own_models=r"(chat)?gpt-(?!oss)|o[1-9](-|$)",
        call_id=_ID_CHARACTER + "{1,40}",
        max_tokens_field="max_completion_tokens",
        parses_history=False,
        seals_reasoning=True,
    ),
    "gemini": Profile(
        "Google Gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        own_models="(models/)?gemini-",
        errors=(*_GEMINI_ERRORS, *_USUAL_ERRORS),
        finish_reasons=_GEMINI_FINISHES,
        echoed=("extra_content",),
        signs_calls=True,
    ),
    "groq": Profile("Groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY", errors=(*_GROQ_ERRORS, *_USUAL_ERRORS)),
    "mistral": Profile(
        "Mistral",
        "https://api.mistral.ai/v1",
        "MISTRAL_API_KEY",
        own_models="(mis|minis|magis|codes|devs|pix)tral-",
        finish_reasons=(("model_length", "length"),),
        call_id="[A-Za-z0-9]{9}",
        asks_stream_usage=False,
        user_may_follow_result=False,
    ),
    "openrouter": Profile(
        "OpenRouter",
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        own_models="(anthropic|openai|google|mistralai|x-ai)/",
        errors=(
            *_OPENROUTER_ERRORS,
            ErrorRule(_RETRY, 402, asks_to_wait=True),
            ErrorRule(_RETRY, 402, words="in-flight requests"),
            ErrorRule(_BALANCE, 403, words="(key|budget) limit exceeded"),
            ErrorRule(_AUTH, 403, words=REFUSED_REGION),
            ErrorRule(_FILTERED, 403),  # A bad key is always a 401 there.
            *_USUAL_ERRORS,
        ),
        echoed=("reasoning_details", "extra_content"),
    ),
    # A gateway may front any of the others, so it gets back whichever of these it sent, and may pass on their errors.
    "generic": Profile(
        "OpenAI-compatible server",
        errors=(
            ErrorRule(_BALANCE, code="budget_exceeded"),  # LiteLLM's, under whichever status it is set to use.
            *_GEMINI_ERRORS,
            *_GROQ_ERRORS,
            *_OPENROUTER_ERRORS,
            *_ANTHROPIC_ERRORS,
            *_USUAL_ERRORS,
        ),
        finish_reasons=_GEMINI_FINISHES,
        echoed=("reasoning_content", "reasoning", "reasoning_details", "extra_content"),
    ),
}
