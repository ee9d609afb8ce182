"""What each provider refuses, as data: a rule is one row, with the place where it is written down.

A request is held to the rules of its API, and to those of the provider that its model's name points to. Many servers
speak each API, so a model that we cannot place is held to the first only.
"""

import re
from collections.abc import Callable
from dataclasses import replace
from functools import partial

from loops.transcripts.findings import Findings
from loops.transcripts.refusals import messages, parts, tools
from loops.transcripts.refusals.sent import Sent
from loops.transcripts.request import bare_name, provider_of
from loops.transcripts.transcript import Request, Transcript

_API_NAMES = {
    "chat": "Chat Completions",
    "responses": "Responses",
    "anthropic": "Messages",
    "bedrock": "Converse",
    "gemini": "generateContent",
    "ollama": "Ollama's own API",
    "interactions": "Interactions",
}
# Sets of APIs, so that a row can say `CHAT | RESPONSES`.
CHAT = {"chat"}
RESPONSES = {"responses"}
MESSAGES = {"anthropic"}
CONVERSE = {"bedrock"}
GEMINI = {"gemini"}
EVERY_API = set(_API_NAMES)
ANY_SERVER = "Any server"


class Rule:
    """One check, and the requests that it holds for. Further keywords, such as a limit, are passed to the check."""

    def __init__(
        self,
        apis: set[str],
        check: Callable[..., Findings],
        source: str = "",
        *,
        models: str = "",
        in_lists: bool = False,
        **settings: object,
    ) -> None:
        self.apis = apis
        self.check = partial(check, **settings)
        self.source = source  # A provider's manual, a type in its SDK, or a published refusal, if one is on record.
        self.models = models  # A pattern for a part of the names of the models that it holds for, if not for all.
        self.in_lists = in_lists  # It also holds for a list of messages that comes without its request.


def _github(thread: str) -> str:
    return f"https://github.com/{thread}"


_OPENAI_SDK = "OpenAI's Python SDK, openai.types."
_ANTHROPIC_SDK = "Anthropic's Python SDK, anthropic.types."
_BEDROCK_API = "https://docs.aws.amazon.com/bedrock/latest/APIReference/API_runtime_"
_GEMINI_API = _github("googleapis/googleapis/blob/master/google/ai/generativelanguage/v1beta/content.proto")
_NAME_64 = "[a-zA-Z0-9_-]{1,64}"
_NAME_128 = "[a-zA-Z0-9_-]{1,128}"
_GEMINI_NAME = "[a-zA-Z_][a-zA-Z0-9_.:-]{0,127}"
_CHAT_ROLES = ("system", "user", "assistant", "tool")
_DEEPSEEK_ROLES = (*_CHAT_ROLES, "latest_reminder")
_OPENAI_ROLES = (*_CHAT_ROLES, "developer", "function")
_ANY_SERVERS_ROLES = (*_CHAT_ROLES, "developer", "function", "ipython", "latest_reminder")
_RESPONSES_ROLES = ("system", "developer", "user", "assistant")
_CHOICES = ("oneOf", "anyOf", "allOf")
_NOT_MISTRAL = "^(?![a-z-]+[sx]tral-)"  # Mistral takes a call's arguments as an object too.
_TEXT_ONLY_DEEPSEEK = "^(?!.*(flash|vision))"
_GEMINI_3_OR_LATER = r"gemini-([3-9]|[1-9]\d)\b"
_AS_OPENAI = "The format that it follows: " + _OPENAI_SDK

TABLE: dict[str, tuple[Rule, ...]] = {
    "DeepSeek": (
        Rule(CHAT, messages.reasoning_content, _github("zed-industries/zed/issues/55321")),
        Rule(MESSAGES, messages.thinking_blocks, _github("omnimind-ai/OmniBot/issues/307")),
        Rule(RESPONSES, messages.reasoning_items, _github("lidge-jun/opencodex/issues/1594")),
        Rule(CHAT | RESPONSES | MESSAGES, messages.deepseek_choice, "A refusal recorded in 0xPlaygrounds/rig's tests"),
        Rule(CHAT, messages.roles, _github("EKKOLearnAI/hermes-studio/issues/1926"), allowed=_DEEPSEEK_ROLES),
        Rule(CHAT, messages.chat_calls, _github("deepseek-ai/awesome-deepseek-integration/issues/520")),
        Rule(CHAT, parts.no_images, _github("nesquena/hermes-webui/issues/2297"), models=_TEXT_ONLY_DEEPSEEK),
        Rule(CHAT, parts.chat_parts, _AS_OPENAI + "chat.ChatCompletionContentPartParam"),
        Rule(CHAT, parts.chat_content, _AS_OPENAI + "chat.ChatCompletionMessageParam"),
        Rule(CHAT, messages.call_names, _AS_OPENAI + "FunctionDefinition", pattern=_NAME_64),
        Rule(CHAT, tools.names, _AS_OPENAI + "FunctionDefinition", pattern=_NAME_64),
        Rule(CHAT, tools.chat_declarations, _AS_OPENAI + "chat.ChatCompletionFunctionToolParam"),
        Rule(CHAT, tools.unique_names, _github("liliMozi/openhanako/issues/789")),
        Rule(CHAT | RESPONSES | MESSAGES, tools.object_roots, _github("end-4/dots-hyprland/pull/3640")),
        Rule(CHAT | RESPONSES | MESSAGES, tools.valid_schemas, _github("esengine/DeepSeek-Reasonix/issues/4086")),
    ),
    "OpenAI": (
        Rule(CHAT, messages.roles, _OPENAI_SDK + "chat.ChatCompletionMessageParam", allowed=_OPENAI_ROLES),
        Rule(CHAT, messages.call_ids, _github("Portkey-AI/gateway/issues/1062"), longest=40),
        Rule(CHAT, messages.chat_calls, _OPENAI_SDK + "chat.ChatCompletionMessageFunctionToolCallParam"),
        Rule(CHAT, messages.call_names, _OPENAI_SDK + "FunctionDefinition", pattern=_NAME_64),
        Rule(CHAT, messages.named_function_results, _OPENAI_SDK + "chat.ChatCompletionFunctionMessageParam"),
        Rule(CHAT, parts.chat_parts, _OPENAI_SDK + "chat.ChatCompletionContentPartParam"),
        Rule(CHAT, parts.chat_content, _OPENAI_SDK + "chat.ChatCompletionMessageParam"),
        Rule(RESPONSES, messages.call_ids, _github("AnswerDotAI/fastllm/issues/45"), longest=64),
        Rule(RESPONSES, parts.responses_parts, _OPENAI_SDK + "responses.ResponseInputContentParam"),
        Rule(RESPONSES, messages.item_ids, _github("nodetool-ai/nodetool/pull/4252")),
        Rule(RESPONSES, messages.reasoning_summaries, _OPENAI_SDK + "responses.ResponseReasoningItemParam"),
        Rule(CHAT, tools.count, _github("zed-industries/zed/issues/32946"), most=128),
        Rule(CHAT, tools.names, _OPENAI_SDK + "FunctionDefinition", pattern=_NAME_64),
        Rule(CHAT, tools.chat_declarations, _OPENAI_SDK + "chat.ChatCompletionFunctionToolParam"),
        Rule(CHAT | RESPONSES, tools.object_roots, _github("nspady/google-calendar-mcp/issues/39"), may_be_empty=True),
        Rule(
            CHAT | RESPONSES,
            tools.top_level,
            _github("nspady/google-calendar-mcp/issues/39"),
            keywords=(*_CHOICES, "enum", "not"),
        ),
        Rule(CHAT | RESPONSES, tools.array_items, _github("PrefectHQ/fastmcp/issues/2464")),
        Rule(CHAT | RESPONSES, tools.valid_schemas, _OPENAI_SDK + "FunctionDefinition"),
        Rule(CHAT | RESPONSES, tools.strict_schemas, _github("deepset-ai/haystack/issues/8912")),
    ),
    "Anthropic": (
        Rule(MESSAGES, messages.call_ids, _github("anomalyco/opencode/issues/1279"), pattern="[a-zA-Z0-9_-]+"),
        Rule(MESSAGES, messages.ids_used_once, _github("anomalyco/opencode/issues/1279")),
        Rule(MESSAGES, messages.claude_thinking, _github("langchain-ai/langchain/pull/35544")),
        Rule(MESSAGES, parts.empty_messages, _github("tidyverse/ellmer/issues/709")),
        Rule(MESSAGES, parts.empty_texts, _github("home-assistant/core/issues/175637")),
        Rule(MESSAGES, parts.empty_errors, _github("jlevy/markform/issues/153")),
        Rule(MESSAGES, parts.anthropic_parts, _ANTHROPIC_SDK + "ContentBlockParam"),
        Rule(MESSAGES, parts.signed_thinking, _ANTHROPIC_SDK + "ThinkingBlockParam"),
        Rule(MESSAGES, parts.cache_marks, _github("langchain4j/langchain4j/issues/3051")),
        Rule(MESSAGES, tools.object_roots, _ANTHROPIC_SDK + "ToolParam"),
        Rule(MESSAGES, tools.valid_schemas, _ANTHROPIC_SDK + "ToolParam"),
        Rule(MESSAGES, tools.top_level, _github("anthropics/claude-code/issues/44788"), keywords=_CHOICES),
        Rule(MESSAGES, tools.property_names, _github("anthropics/claude-code/issues/79418")),
    ),
    "Gemini": (
        Rule(GEMINI | CHAT, messages.signatures, _github("nanbingxyz/5ire/issues/405"), models=_GEMINI_3_OR_LATER),
        Rule(GEMINI, messages.roles, _GEMINI_API, allowed=("user", "model", "function", "tool")),
        Rule(GEMINI, messages.results_together, _github("google-gemini/gemini-cli/issues/3814")),
        Rule(GEMINI, messages.call_before_user, _github("google-gemini/gemini-cli/issues/26486")),
        Rule(GEMINI, messages.gemini_results, _GEMINI_API),
        Rule(GEMINI, parts.empty_messages, _github("vercel/ai/issues/3775")),
        Rule(GEMINI, tools.names, _github("google-gemini/gemini-cli/issues/9535"), pattern=_GEMINI_NAME),
        Rule(GEMINI, tools.array_items, _github("cline/cline/issues/7339")),
        Rule(GEMINI, tools.gemini_keywords, _github("openswarm-ai/openswarm/issues/24")),
    ),
    "Bedrock": (
        Rule(CONVERSE, messages.roles, allowed=("user", "assistant", "system")),
        Rule(CONVERSE, messages.call_ids, _BEDROCK_API + "ToolUseBlock.md", longest=64, pattern="[a-zA-Z0-9_.:-]+"),
        Rule(CONVERSE, messages.call_names, _BEDROCK_API + "ToolUseBlock.md", pattern=_NAME_64),
        Rule(CONVERSE, messages.speakers),
        Rule(CONVERSE, messages.call_before_user, _github("elastic/kibana/pull/246393")),
        Rule(CONVERSE, messages.results_together, _github("anomalyco/opencode/pull/41780")),
        Rule(CONVERSE, parts.empty_messages, _github("archestra-ai/archestra/pull/4220")),
        Rule(CONVERSE, parts.empty_texts, _github("earendil-works/pi/issues/4975")),
        Rule(
            CONVERSE,
            parts.empty_errors,
            _github("aws-samples/sample-multi-agent-orchestration-chat-on-agentcore/issues/15"),
        ),
        Rule(CONVERSE, parts.json_results, _github("sigoden/aichat/issues/1542")),
        Rule(CONVERSE, tools.tool_config, _github("vxcontrol/pentagi/pull/196")),
        Rule(CONVERSE, tools.names, _BEDROCK_API + "ToolSpecification.html", pattern=_NAME_64),
        Rule(CONVERSE, tools.descriptions, _BEDROCK_API + "ToolSpecification.html"),
        Rule(CONVERSE, tools.object_roots, _github("aaif-goose/goose/pull/5064")),
        Rule(
            CONVERSE,
            tools.property_names,
            _github("aws-solutions-library-samples/accelerated-intelligent-document-processing-on-aws/issues/709"),
            models="claude",
        ),
    ),
    "Mistral": (
        Rule(CHAT, messages.roles, allowed=_CHAT_ROLES),
        Rule(
            CHAT, messages.call_ids, _github("mistralai/mistral-vibe/issues/1075"), longest=9, pattern="[a-zA-Z0-9]{9}"
        ),
    ),
    ANY_SERVER: (
        Rule(EVERY_API, messages.nameless_calls, _OPENAI_SDK + "FunctionDefinition", in_lists=True),
        Rule(EVERY_API, tools.chosen_tool, _ANTHROPIC_SDK + "ToolChoiceToolParam"),
        Rule(CHAT, messages.chat_shapes, _OPENAI_SDK + "chat.ChatCompletionMessageParam", in_lists=True),
        Rule(CHAT, messages.roles, _OPENAI_SDK + "chat.ChatCompletionMessageParam", allowed=_ANY_SERVERS_ROLES),
        Rule(
            CHAT | RESPONSES,
            messages.arguments_as_text,
            _OPENAI_SDK + "chat.ChatCompletionMessageFunctionToolCallParam",
            models=_NOT_MISTRAL,
        ),
        Rule(RESPONSES, messages.lone_reasoning, _github("vercel/ai/issues/7099"), in_lists=True),
        Rule(RESPONSES, messages.roles, _OPENAI_SDK + "responses.EasyInputMessageParam", allowed=_RESPONSES_ROLES),
        Rule(RESPONSES, messages.call_items, _OPENAI_SDK + "responses.ResponseFunctionToolCallParam"),
        Rule(RESPONSES, messages.results_as_text, _OPENAI_SDK + "responses.ResponseInputItemParam"),
        Rule(RESPONSES, tools.responses_declarations, _OPENAI_SDK + "responses.FunctionToolParam"),
        Rule(RESPONSES | MESSAGES, messages.call_names, pattern=_NAME_128),
        Rule(RESPONSES | MESSAGES, tools.names, pattern=_NAME_128),
        Rule(MESSAGES, messages.roles, _ANTHROPIC_SDK + "MessageParam", allowed=("user", "assistant", "system")),
        Rule(MESSAGES, messages.system_first),
        Rule(MESSAGES, messages.speakers, _ANTHROPIC_SDK + "MessageCreateParams"),
        Rule(MESSAGES, messages.results_as_text, _ANTHROPIC_SDK + "ToolResultBlockParam"),
        Rule(MESSAGES, tools.anthropic_declarations, _ANTHROPIC_SDK + "ToolParam"),
        Rule(MESSAGES, tools.unique_names, _github("microsoft/vscode/issues/276110")),
    ),
}
_BY_MODEL = {"deepseek": "DeepSeek", "openai": "OpenAI", "google": "Gemini", "mistral": "Mistral"}


def provider_for(request: Request) -> str:
    """The key of the provider in `TABLE`, or nothing if any server might be meant."""
    if request.api in CONVERSE:
        return "Bedrock"
    if request.api in GEMINI:
        return "Gemini"
    if request.api in MESSAGES and (not request.model or "claude" in request.model):
        return "Anthropic"
    return _BY_MODEL.get(provider_of(request.model), "")


def refusals(transcript: Transcript, since: int = 0) -> Findings:
    """What the provider that this request is for would refuse in it."""
    request = transcript.request
    api, model = request.api or transcript.format, bare_name(request.model)
    rules = [
        rule
        for rule in (*TABLE.get(provider_for(request), ()), *TABLE[ANY_SERVER])
        if api in rule.apis and (request.api or rule.in_lists) and (not rule.models or re.search(rule.models, model))
    ]
    return _findings(rules, Sent(transcript, since))


def refusals_anywhere(transcript: Transcript) -> Findings:
    """What any provider would refuse in it. Behind a gateway, only the error tells whose rules were applied."""
    api = transcript.request.api or transcript.format
    rules = [rule for own in TABLE.values() for rule in own if api in rule.apis]
    return _findings(rules, Sent(transcript))


def _findings(rules: list[Rule], sent: Sent) -> Findings:
    """Run the rules in order. A provider's rule may be a narrower form of a later one, and then only it is reported."""
    reported: set[tuple[str, int | None]] = set()
    for rule in rules:
        found = [each for each in rule.check(sent) if (each.kind, each.message_index) not in reported]
        for each in found:
            reported.add((each.kind, each.message_index))
            yield replace(each, source=rule.source)


def what_was_checked(transcript: Transcript) -> str:
    """A sentence that says what lint checked, since a result without findings promises no more than that."""
    request = transcript.request
    checked = ["the pairing of calls and results"]
    checked.append("their arguments against the tools' schemas" if request.tools else "that their arguments are JSON")
    provider = provider_for(request)
    if not request.api:
        return f"Checked {' and '.join(checked)}. This is not a whole request, so no provider's own rules were applied."
    api = _API_NAMES[request.api]
    if any(request.api in rule.apis for rule in TABLE.get(provider, ())):
        return f"Checked {', '.join(checked)}, and {provider}'s known rules for messages and tools in {api}."
    return f"Checked {', '.join(checked)}, and the format of {api}. The model's name points to no provider's own rules."
