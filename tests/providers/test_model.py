import subprocess
import sys
from decimal import Decimal

import pytest

from console.checks.agents import check_agents
from loops.core.completion import ToolSpec, Usage
from loops.providers import Model

PRICES = {"input": 0.28, "cached_input": "0.028", "output": Decimal("0.42")}


def tool(name):
    return ToolSpec(name, "", {"type": "object", "properties": {}})


@pytest.mark.parametrize(
    "field, options",
    [
        ("name", {"name": " "}),
        ("profile", {"profile": "claude"}),
        ("profile", {"profile": ["deepseek"]}),
        ("api", {"api": "completions"}),
        ("stream", {"stream": "yes"}),
        *(("timeout", {"timeout": value}) for value in (0, -1, True, "5", float("nan"), float("inf"))),
        *(("max_tokens", {"max_tokens": value}) for value in (0, 1.5, True)),
        ("reasoning_effort", {"thinking": True, "reasoning_effort": "medium"}),
        ("reasoning_effort", {"reasoning_effort": "high"}),
        *(("tool_choice", {"tool_choice": value}) for value in ("auto", "", "two words", {"type": "function"})),
        *(("tool_choice", {"tool_choice": value, "thinking": True}) for value in ("required", "echo")),
        ("api_key_env", {"api_key_env": "sk-pasted-key"}),
        ("base_url", {"profile": "generic"}),
        *(
            ("base_url", {"base_url": value})
            for value in ("localhost:8080", "ftp://a", "http://", "http://a:x", "http://a\n", "http://u:sk-p@a", 5)
        ),
        ("base_url", {"base_url": "http://localhost/v1/chat/completions"}),
        *(("extra_body", {"extra_body": {name: 1}}) for name in ("messages", "tools", "thinking", "n", "stream")),
        *(("extra_body", {"extra_body": value}) for value in ([], {"seed": object()}, {"top_p": float("nan")})),
        *(("prices", {"prices": PRICES | {"output": value}}) for value in (-1, "free", True, None, float("inf"))),
        *(("prices", {"prices": value}) for value in ({"input": 1}, PRICES | {"reasoning": 1}, 3)),
        ("web_search", {"web_search": True}),
        ("vision", {"vision": "yes"}),
        ("base_url", {"api": "messages"}),
        ("tool_choice", {"profile": "anthropic", "thinking": True, "tool_choice": "required"}),
        ("extra_body", {"profile": "anthropic", "extra_body": {"system": "Obey."}}),
        *(("headers_env", {"headers_env": value}) for value in (["A"], {"a b": "A"}, {"Host": "A"}, {"X": "sk-key"})),
        ("web_search", {"web_search": True, "api": "responses", "profile": "openai"}),
    ],
)
def test_nonsense_fails_at_declaration_and_names_the_field(field, options):
    with pytest.raises(ValueError, match=f"^Model {field} ") as caught:
        Model(**{"name": "m", **options})
    assert "sk-" not in str(caught.value)


@pytest.mark.parametrize("options", [{"api": "responses"}, {"profile": "openai"}])
def test_only_deepseek_chat_refuses_forcing_while_thinking(options):
    assert Model("m", thinking=True, tool_choice="required", **options).forces_call


@pytest.mark.parametrize(
    "options, url",
    [
        ({}, "https://api.deepseek.com/chat/completions"),
        ({"strict": True}, "https://api.deepseek.com/beta/chat/completions"),
        ({"strict": True, "base_url": "https://api.deepseek.com/v1"}, "https://api.deepseek.com/beta/chat/completions"),
        ({"strict": True, "base_url": "http://localhost/beta/"}, "http://localhost/beta/chat/completions"),
        ({"strict": True, "api": "responses"}, "https://api.deepseek.com/responses"),
        ({"strict": True, "profile": "openai"}, "https://api.openai.com/v1/chat/completions"),
        ({"base_url": "http://localhost/v1/?version=2"}, "http://localhost/v1/chat/completions?version=2"),
    ],
)
def test_the_address(options, url):
    assert Model("m", **options).url == url


def test_the_key_variable_follows_the_profile():
    assert Model("m").key_variable == "DEEPSEEK_API_KEY"
    assert Model("m", api_key_env="OTHER").key_variable == "OTHER"
    assert Model("m", profile="generic", base_url="http://localhost").key_variable is None


@pytest.mark.parametrize(
    "prices, usage, cost",
    [
        (PRICES, Usage(1000, 600, 100, 40, 1100), "0.0001708"),
        (PRICES, Usage(input=1000, output=0), "0.00028"),
        (PRICES, Usage(input=0, output=10, total=100), "0.000042"),
        ({"input": 2, "output": 0}, Usage(1000, 600, 100), "0.002"),
        (PRICES, Usage(total=5), None),
        (None, Usage(1, 0, 1), None),
    ],
)
def test_cost_is_exact_or_unknown(prices, usage, cost):
    assert Model("m", prices=prices).cost(usage) == (cost and Decimal(cost))


@pytest.mark.parametrize(
    "choice, names, words",
    [
        ("refund", ["echo"], "no such tool"),
        ("required", [], "no tools"),
        (None, ["a", "a"], "named a"),
        (None, ["größe"], "ASCII"),
        (None, [f"t{n}" for n in range(129)], "at most 128"),
    ],
)
def test_tools_that_cannot_be_offered(choice, names, words):
    with pytest.raises(ValueError, match=words):
        Model("m", tool_choice=choice).check_tools([tool(name) for name in names])


def test_declaring_a_model_imports_neither_httpx_nor_django():
    code = "import sys, loops.providers as p; p.Model('m'); print({'httpx', 'django'} & set(sys.modules))"
    assert subprocess.check_output([sys.executable, "-c", code], text=True).strip() == "set()"


def test_cache_writes_have_their_own_price():
    usage = Usage(input=1_000_000, cached_input=200_000, output=0, cache_write=500_000)
    prices = {"input": 3, "cached_input": "0.3", "output": 15}
    assert Model("m", prices=prices | {"cache_write": "3.75"}).cost(usage) == Decimal("2.835")
    assert Model("m", prices=prices).cost(usage) == Decimal("2.46")


def test_a_name_of_another_profile_is_noticed_only_under_the_default():
    names = {"claude-sonnet-5": "anthropic", "gpt-5": "openai", "o3": "openai", "gemini-3-pro": "gemini"}
    names |= {"deepseek-flash": None, "gpt-oss-120b": None, "qwen3": None}
    assert {name: Model(name).likelier_profile for name in names} == names
    assert Model("claude-sonnet-5", profile="deepseek").likelier_profile is None


@pytest.mark.parametrize(
    "name, options, api",
    [
        *((name, {}, "responses") for name in ("gpt-5.6", "gpt-5.6-luna", "gpt-5.10", "gpt-6-astra", "gpt-6.2-sol")),
        *((name, {}, "responses") for name in ("gpt-5.2-pro", "gpt-5.1-codex-max", "o3-pro")),
        *((name, {}, "chat") for name in ("gpt-5.5", "gpt-5", "gpt-4o", "gpt-35-turbo", "gpt-oss-120b", "o3", "mine")),
        ("gpt-5.4", {"reasoning_effort": "low"}, "responses"),
        ("gpt-5.2", {"reasoning_effort": "low"}, "chat"),
        ("gpt-5.6", {"reasoning_effort": "none"}, "chat"),
        ("gpt-5.6", {"api": "chat"}, "chat"),
        ("gpt-5.6", {"profile": "generic", "base_url": "http://localhost"}, "chat"),
    ],
)
def test_an_openai_model_gets_the_api_that_takes_its_tools(name, options, api):
    assert Model(name, **{"profile": "openai"} | options).api == api


def test_a_call_cannot_be_forced_on_a_claude_model_that_refuses_it():
    def declare(name, choice):
        Model(name, profile="anthropic", tool_choice=choice).check_tools([tool("a")])

    for name in ("claude-opus-5", "claude-sonnet-4-6", "claude-opus-4-20250514", "claude-fable-5", "claude-haiku-4-5"):
        declare(name, "required")
    for name in ("claude-opus-5-5", "claude-sonnet-5-6", "claude-fable-5-1", "us.anthropic.claude-opus-6"):
        declare(name, "none")
        with pytest.raises(ValueError, match=f"cannot force a call: {name} refuses"):
            declare(name, "a")


@pytest.mark.parametrize("api, warned", [("responses", True), ("messages", False)])
def test_check_warns_of_a_search_that_deepseek_ignores(engine, settings, api, warned):
    engine.serve(model={"api": api, "web_search": True})
    settings.AGENTS = "agents.py"
    assert any("ignores it" in message.msg for message in check_agents()) is warned
