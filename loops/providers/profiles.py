"""How servers differ, as data: a new provider is one row."""

from dataclasses import dataclass

_ID_CHARACTER = r"[^\x00-\x20\x7f\ud800-\udfff]"


@dataclass(frozen=True)
class Profile:
    label: str
    base_url: str | None = None
    key_variable: str | None = None
    lenient: bool = True  # Its calls need mending: ids, `type`, `stop` beside calls, empty arguments.
    call_id: str = _ID_CHARACTER + "{1,200}"  # The ids that it takes back.
    efforts: tuple[str, ...] = ("none", "default", "minimal", "low", "medium", "high", "xhigh", "max")
    thinking_switch: bool = False  # It is told whether to think, and wants its reasoning back on every message.
    names_user: bool = False
    strict_path: str = ""  # Where Chat Completions' strict mode is served.
    max_tokens_field: str = "max_tokens"
    asks_stream_usage: bool = True
    echoed: tuple[str, ...] = ()  # Fields of a message or call that go back as they came.
    parses_history: bool = True  # Past arguments that are no JSON object fail every later request.
    user_may_follow_result: bool = True
    seals_reasoning: bool = False  # Responses: reasoning can be replayed only in encrypted form.
    web_search: bool = False


PROFILES = {
    "deepseek": Profile(
        "DeepSeek",
        "https://api.deepseek.com",
        "DEEPSEEK_API_KEY",
        lenient=False,
        efforts=("low", "high", "max"),
        thinking_switch=True,
        names_user=True,
        strict_path="/beta",
        parses_history=False,
        web_search=True,
    ),
    "openai": Profile(
        "OpenAI",
        "https://api.openai.com/v1",
        "OPENAI_API_KEY",
        call_id=_ID_CHARACTER + "{1,40}",
        max_tokens_field="max_completion_tokens",
        parses_history=False,
        seals_reasoning=True,
    ),
    "gemini": Profile(
        "Google Gemini",
        "https://generativelanguage.googleapis.com/v1beta/openai",
        "GEMINI_API_KEY",
        echoed=("extra_content",),
    ),
    "groq": Profile("Groq", "https://api.groq.com/openai/v1", "GROQ_API_KEY"),
    "mistral": Profile(
        "Mistral",
        "https://api.mistral.ai/v1",
        "MISTRAL_API_KEY",
        call_id="[A-Za-z0-9]{9}",
        asks_stream_usage=False,
        user_may_follow_result=False,
    ),
    "openrouter": Profile(
        "OpenRouter",
        "https://openrouter.ai/api/v1",
        "OPENROUTER_API_KEY",
        echoed=("reasoning_details", "extra_content"),
    ),
    # A gateway may front any of the others, so it gets back whichever of these it sent.
    "generic": Profile(
        "OpenAI-compatible server", echoed=("reasoning_content", "reasoning", "reasoning_details", "extra_content")
    ),
}
