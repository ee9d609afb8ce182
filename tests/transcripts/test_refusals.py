"""Shapes that a provider refuses, and look-alikes that it takes."""

import pytest

from loops.transcripts import lint

USER = {"role": "user", "content": "Go on."}
TOOL = {"name": "f", "input_schema": {"type": "object"}}


def chat(model, call_id="abcdefghi", name="f", arguments="{}", role="system", **call):
    made = {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}, **call}
    asks = {"role": "assistant", "tool_calls": [made], "reasoning_content": ""}
    told = {"role": "tool", "tool_call_id": call_id, "content": ""}
    return {"model": model, "messages": [{"role": role, "content": "Hi"}, USER, asks, told]}


def use(call_id, **more):
    return {"role": "assistant", "content": [{"type": "tool_use", "id": call_id, "name": "f", "input": {}, **more}]}


def used(*ids, before=(), after=(), **more):
    return {
        "role": "user",
        "content": [*before, *({"type": "tool_result", "tool_use_id": i, **more} for i in ids), *after],
    }


def anthropic(*messages, tools=(TOOL,)):
    return {"model": "claude-opus-5", "max_tokens": 9, "system": "Hi", "messages": messages, "tools": tools}


def responses(*items, **fields):
    return {"model": "gpt-5", "input": items, **fields}


def item(call_id, **more):
    return {"type": "function_call", "call_id": call_id, "name": "f", "arguments": "{}", **more}


def output(call_id):
    return {"type": "function_call_output", "call_id": call_id, "output": ""}


def gemini(*contents, model="models/gemini-3.1-pro"):
    return {"model": model, "contents": contents}


def calling(*signatures):
    return {
        "role": "model",
        "parts": [{"functionCall": {"name": "f"}, "thoughtSignature": each} for each in signatures],
    }


def responding(count=1):
    return {"role": "user", "parts": [{"functionResponse": {"name": "f", "response": {}}}] * count}


def bedrock(call_id, name="f"):
    asks = {"role": "assistant", "content": [{"toolUse": {"toolUseId": call_id, "name": name, "input": {}}}]}
    tools = [{"toolSpec": {"name": name, "inputSchema": {"json": {"type": "object", "required": ["n"]}}}}]
    return {"messages": [{"role": "user", "content": [{"text": "Hi"}]}, asks], "toolConfig": {"tools": tools}}


TEXT, THOUGHT = [{"type": "text", "text": "Here:"}], {"type": "reasoning", "id": "rs_1", "summary": []}
ASKING = {"role": "user", "parts": [{"text": "Go on."}]}
SIGNED = {"extra_content": {"google": {"thought_signature": "s"}}}
CASES = {
    "a choice of no tool": (
        {**anthropic(USER), "tool_choice": {"type": "tool", "name": "g"}},
        "malformed_request@None",
    ),
    "an object as a result": (anthropic(use("a"), used("a", content={"n": 1})), "malformed_request@1"),
    "an object as an output": (responses(item("a"), output("a") | {"output": {}}), "malformed_request@1"),
    "a result from the assistant": (anthropic(use("a"), used("a") | {"role": "assistant"}), "malformed_request@1"),
    "a picture before a result": (anthropic(use("a"), used("a", before=[{"type": "image"}])), "interleaved_message@1"),
    "no name": (chat("any", name=""), "missing_tool_name@2"),
    "40 characters": (chat("gpt-4o", "c" * 40), ""),
    "41 characters": (chat("openai/gpt-4o", "c" * 41), "call_id_too_long@2"),
    "long id elsewhere": (chat("gpt-oss:20b", "c" * 99), ""),
    "long id for Mistral": (chat("mistral-large-latest", "call_123456"), "call_id_too_long@2"),
    "short id for Mistral": (chat("mistral-large-latest", "c"), "malformed_request@2"),
    "long id in Responses": (responses(item("c" * 65), output("c" * 65)), "call_id_too_long@0"),
    "Bedrock": (
        bedrock("c" * 65, "a.b"),
        "malformed_request@None call_id_too_long@1 malformed_request@1 open_call@1 schema_violation@1",
    ),
    "developer for DeepSeek": (chat("deepseek/deepseek-flash", role="developer"), "unknown_role@0"),
    "developer for OpenAI": (chat("o3", role="developer"), ""),
    "a role for nobody": (chat("any", role="human"), "unknown_role@0"),
    "a role in a data set": (chat("", role="human"), ""),
    "object arguments": (chat("any", arguments={}), "invalid_arguments@2"),
    "object arguments without an id": (chat("gpt-4o", None, arguments={}), "invalid_arguments@2 missing_call_id@2"),
    "object arguments in a data set": (chat("", arguments={}), ""),
    "object arguments in Responses": (responses(item("a", arguments={}), output("a")), "invalid_arguments@0"),
    "a call without a type": (chat("deepseek-flash", type=None), "malformed_request@2"),
    "a tool without a type": (chat("gpt-4o") | {"tools": [{"function": {"name": "f"}}]}, "malformed_request@None"),
    "a flat tool in chat": (chat("gpt-4o") | {"tools": [{"type": "function", "name": "f"}]}, "malformed_request@None"),
    "a nested tool in Responses": (
        responses(USER, tools=[{"type": "function", "function": {"name": "f"}}]),
        "malformed_request@None",
    ),
    "chat messages in Responses": (
        responses(*chat("")["messages"]),
        "malformed_request@2 unknown_role@3",
    ),
    "a dotted name": (chat("gpt-4o", name="a.b"), "malformed_request@2"),
    "a tool role for Anthropic": (anthropic(*chat("")["messages"][1:]), "unknown_role@2"),
    "system first for Anthropic": (anthropic({"role": "system", "content": "Hi"}, USER), "unknown_role@0"),
    "a dotted id for Anthropic": (anthropic(use("f.0"), used("f.0")), "malformed_request@0"),
    "one name twice": (anthropic(USER, tools=[TOOL] * 2), "malformed_request@None"),
    "text before a result": (anthropic(use("a"), used("a", before=TEXT)), "interleaved_message@1"),
    "text after a result": (anthropic(use("a"), used("a", after=TEXT)), ""),
    "text between results": (anthropic(use("a"), use("b"), used("a", after=TEXT), used("b")), "interleaved_message@2"),
    "replies in a row": (anthropic(use("a"), {"role": "assistant", "content": "So"}, use("b"), used("a", "b")), ""),
    "a running tool": (anthropic(use("a"), used("a", status="running"), use("b"), used("b"), used("a")), ""),
    "a toolset": (anthropic(use("a", name="zoom"), used("a"), tools=[{"type": "computer_toolset_20260801"}]), ""),
    "unsigned": (gemini(ASKING, calling("s"), responding(), calling(None), responding()), "missing_signature@3"),
    "parallel calls": (gemini(ASKING, calling("s", None), responding(2)), ""),
    "model turns in a row": (gemini(ASKING, calling("s"), calling(None), responding(2)), ""),
    "an earlier turn": (gemini(ASKING, calling(None), responding(), ASKING), ""),
    "Gemini 2": (gemini(ASKING, calling(None), responding(), model="gemini-2.5-pro"), ""),
    "assistant for Gemini": (gemini({**ASKING, "role": "assistant"}), "unknown_role@0"),
    "unsigned in chat": (chat("google/gemini-3-flash"), "missing_signature@2"),
    "signed in chat": (chat("gemini-3-flash", **SIGNED), ""),
    "lone reasoning": (responses(USER, THOUGHT, USER, THOUGHT | {"id": "rs_2"}), "lone_reasoning@1 lone_reasoning@3"),
    "reasoning with its call": (responses(THOUGHT, THOUGHT | {"id": "rs_2"}, item("a"), output("a")), ""),
    "a cut reply's reasoning": ({"request": responses(USER), "response": {"output": [THOUGHT]}}, ""),
    "async": (
        responses(item("a", **{"async": True}), USER, item("b", **{"async": True}), USER, output("a")),
        "open_call@2",
    ),
    "a local shell": (
        responses(
            {"type": "local_shell_call", "id": "i", "call_id": "a"}, {"type": "local_shell_call_output", "id": "a"}
        ),
        "",
    ),
    "the caller's search": (
        responses(
            *({"type": f"tool_search_{each}", "call_id": "a", "execution": "client"} for each in ("call", "output"))
        ),
        "",
    ),
    "an unanswered search": (
        responses({"type": "tool_search_call", "call_id": "a", "execution": "client"}, USER),
        "unanswered_call@0",
    ),
    "the provider's search": (responses({"type": "tool_search_call"}, {"type": "tool_search_output"}, USER), ""),
}


@pytest.mark.parametrize(("data", "expected"), CASES.values(), ids=CASES)
def test_findings(load, data, expected):
    [transcript] = load(data)
    assert [f"{found.rule}@{found.message_index}" for found in lint(transcript)] == expected.split()


def test_a_request_that_ends_on_a_call_would_be_refused(load):
    [found] = lint(load(responses(item("a")))[0])
    assert (found.severity, found.cause.endswith("so a provider would refuse it as it is.")) == ("info", True)


def test_calls_that_were_checked_are_not_checked_again(load):
    [transcript] = load([each for i in "abcd" for each in (item(i, arguments="{"), output(i))])
    assert [f"{found.rule}@{found.message_index}" for found in lint(transcript, since=4)] == [
        *("invalid_arguments@4", "repeated_call@4", "invalid_arguments@6")
    ]
    assert [found.rule for found in lint(transcript, since=6)] == ["invalid_arguments"]
