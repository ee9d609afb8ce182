import copy
import json
import socket

import pytest

from loops.transcripts import lint

USER, DONE = {"role": "user", "content": "Go on."}, {"role": "assistant", "content": "Done."}
TOOLS = [{"type": "function", "function": {"name": "f"}}]


def ask(*ids, tool="f", arguments="{}"):
    return {
        "role": "assistant",
        "tool_calls": [{"id": i, "function": {"name": tool, "arguments": arguments}} for i in ids],
    }


def tell(call_id, content="fine"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def item(call_id):
    return {"type": "function_call", "call_id": call_id, "name": call_id, "arguments": "{}"}


def output(call_id):
    return {"type": "function_call_output", "call_id": call_id, "output": ""}


def line(kind, content, reply=None, **fields):
    return {"type": kind, "message": {"id": reply, "content": content}, **fields}


def use(call_id):
    return [{"type": "tool_use", "id": call_id, "name": call_id, "input": {}}]


def used(call_id):
    return [{"type": "tool_result", "tool_use_id": call_id}]


def deepseek(*messages, model="deepseek-flash", **fields):
    return {"model": model, "messages": list(messages), "tools": TOOLS, **fields}


LEGACY = {"role": "assistant", "function_call": {"name": "f", "arguments": "{}"}}
LEGACY_RESULT = {"role": "function", "name": "f", "content": None}
SPACED = ['{"a":1,"b":2}', '{"b": 2, "a": 1}', '{ "a":1,"b":2 }', '{"a":1,"b":2}']
CASES = {
    "unanswered": ([ask("a", "b"), tell("a"), USER], "unanswered_call@0"),
    "half answered": ([ask("a", "b"), tell("a")], "unanswered_call@0"),
    "open": ([ask("a"), {"note": 1}], "open_call@0"),
    "open items": ([item("a"), item("b"), {"type": "reasoning"}], "open_call@0 open_call@1"),
    "latest call wins": ([ask("a"), ask("a"), tell("a")], "unanswered_call@0 reused_call_id@1"),
    "result first": ([tell("a"), ask("a")], "orphan_result@0 open_call@1"),
    "twice": ([ask("a"), tell("a"), tell("a")], "duplicate_result@2"),
    "twice without ids": ([LEGACY, LEGACY_RESULT, LEGACY_RESULT], "duplicate_result@2"),
    "intruders": ([ask("a", "b"), tell("a"), USER, DONE, tell("b")], "interleaved_message@2 interleaved_message@3"),
    "unknown roles": ([{**ask("a"), "role": "agent"}, {**USER, "role": "critic"}, tell("a")], "interleaved_message@1"),
    "two replies": ([ask("a"), ask("b"), tell("a"), tell("b")], "interleaved_message@1"),
    "reasoning item": ([item("a"), {"type": "reasoning"}, item("b"), output("a"), output("b")], ""),
    "message item": ([item("a"), DONE, item("b"), output("a"), output("b")], "interleaved_message@1"),
    "one id": ([ask("a", "a"), tell("a"), tell("a")], "duplicate_call_id@0"),
    "one id over items": ([item("a"), item("a"), output("a"), output("a")], "duplicate_call_id@1"),
    "no ids": ([ask(None), tell(None)], "missing_call_id@0"),
    "no id on the result": ([ask("a"), {**tell(None), "name": "f"}], "missing_call_id@1"),
    "cut arguments": ([ask("a", arguments='{"a'), tell("a")], "invalid_arguments@0"),
    "free-form": ([{"type": "custom_tool_call", "call_id": "a", "name": "f", "input": "ls"}, output("a")], ""),
    "invalid in LangChain": (
        [{"type": "ai", "content": "", "invalid_tool_calls": [{"id": "a", "name": "f", "args": "{"}]}],
        "invalid_arguments@0 open_call@0",
    ),
    "unknown": ({"tools": TOOLS, "messages": [ask("a", tool="g"), tell("a")]}, "unknown_tool@0"),
    "loaded later": (
        {"tools": TOOLS, "input": [{"type": "additional_tools", "tools": [{"name": "a"}]}, item("a"), output("a")]},
        "",
    ),
    "no reasoning": (deepseek(DONE, USER, {**DONE, "reasoning_content": ""}), "missing_reasoning@0"),
    "no tools": (deepseek(DONE, tools=[]), ""),
    "thinking off": (deepseek(DONE, thinking={"type": "disabled"}, tool_choice="required"), ""),
    "off through the SDK": (deepseek(DONE, extra_body={"thinking": {"type": "disabled"}}), ""),
    "retired model": (deepseek(DONE, model="deepseek-chat"), ""),
    "retired, thinking": (deepseek(DONE, model="deepseek-chat", thinking={"type": "enabled"}), "missing_reasoning@0"),
    "named choice": (deepseek(USER, tool_choice=TOOLS[0]), "forced_choice_with_thinking@None"),
    "no effort": (
        {"model": "deepseek-x", "input": "Hi", "tool_choice": "required", "reasoning": {"effort": "none"}},
        "",
    ),
    "empty": ([{"role": "assistant", "tool_calls": []}], "empty_assistant@0 empty_tool_calls@0"),
    "blank or refusing": ([{**DONE, "content": ""}, {"role": "assistant", "refusal": "No."}], ""),
    "a reply was never sent": (
        {"request": deepseek(USER), "response": {"choices": [{"message": {**DONE, "tool_calls": []}}]}},
        "",
    ),
    "empty elsewhere": ({"input": [{"role": "assistant", "content": None}]}, ""),
    "null result": ([ask("a"), tell("a", None)], "non_string_result@1"),
    "text parts": ([ask("a"), tell("a", [{"type": "text", "text": "x"}])], ""),
    "markup": ([{**USER, "content": "<tool_call>"}, {**DONE, "content": "<tool_call>"}], "markup_in_answer@1"),
    "loop": (
        [m for i, text in zip("abcd", SPACED, strict=True) for m in (ask(i, arguments=text), tell(i))],
        "repeated_call@4",
    ),
    "broken run": ([ask("a"), tell("a"), ask("b"), tell("b"), DONE, ask("c"), tell("c")], ""),
    "three at once": ([ask("a", "b", "c"), *map(tell, "abc")], ""),
    "log with a message between": ([line("assistant", use("a")), line("user", "Stop"), line("user", used("a"))], ""),
    "log that moves on": ([line("assistant", use("a")), line("user", "Stop")], "unanswered_call@0"),
    "log still running": (
        [
            line("assistant", use("a"), "m"),
            line("assistant", use("b"), "m"),
            line("user", used("b")),
            line("user", "Sub-task", isSidechain=True),
        ],
        "open_call@0",
    ),
}


@pytest.mark.parametrize(("data", "expected"), CASES.values(), ids=CASES)
def test_findings(load, data, expected):
    [transcript] = load(data)
    assert [f"{found.rule}@{found.message_index}" for found in lint(transcript)] == expected.split()


def test_a_finding_points_at_its_call(load):
    [transcript] = load([ask("a", "b"), tell("a"), USER])
    [found] = lint(transcript)
    assert found.call is transcript.calls[1]
    assert "the call to f (b)" in found.cause


@pytest.mark.parametrize(("fields", "severity"), [({}, "error"), ({"previous_response_id": "r"}, "info")])
def test_an_orphan_is_no_error_where_the_provider_holds_the_call(load, fields, severity):
    [found] = lint(load({"input": [output("a")], **fields})[0])
    assert (found.rule, found.severity) == ("orphan_result", severity)


@pytest.mark.parametrize("name", ["chat", "responses", "anthropic", "gemini"])
def test_each_way_of_declaring_tools_is_checked(load, samples, name):
    text = json.dumps(samples[name]).replace('"required": ["parcel"]', '"required": ["carrier"]')
    assert [found.rule for found in lint(load(text)[0])] == ["schema_violation"] * 2


@pytest.fixture
def causes(load):
    def causes(schema, value, **root):
        tools = copy.deepcopy(TOOLS)
        tools[0]["function"]["parameters"] = {"properties": {"x": schema}, **root}
        [transcript] = load({"tools": tools, "messages": [ask("a", arguments=f'{{"x": {value}}}'), tell("a")]})
        return [found.cause.partition("schema: ")[2] for found in lint(transcript)]

    return causes


def test_schemas_see_exact_numbers(causes):
    assert causes({"type": "integer"}, "2.0") == causes({"multipleOf": 0.01}, "19.99") == []
    assert causes({"maximum": 1}, "1.00000000000000000001") == [
        "x: 1.00000000000000000001 is greater than the maximum of 1."
    ]


def test_local_references_are_followed(causes):
    assert causes({"$ref": "#/$defs/n"}, "1", **{"$defs": {"n": {"type": "string"}}}) == [
        "x: 1 is not of type 'string'."
    ]


@pytest.mark.parametrize("schema", [{"type": "dict"}, {"$ref": "#/nowhere"}, {"$ref": "#/properties/x"}, {"enum": "a"}])
def test_an_unusable_schema_is_skipped(causes, schema):
    assert causes(schema, "1") == []


def test_a_slow_schema_does_not_hang(causes):
    assert len(causes({"pattern": "^(a+)+$"}, f'"{"a" * 60}!"')) == 1
    fans = {str(n): {"allOf": [{"$ref": f"#/$defs/{n + 1}"}] * 2} for n in range(40)}
    assert causes({"$ref": "#/$defs/0"}, "1", **{"$defs": {**fans, "40": {}}}) == []


def test_a_remote_reference_is_never_fetched(causes):
    with socket.create_server(("127.0.0.1", 0)) as server:
        server.setblocking(False)
        assert causes({"$ref": f"http://127.0.0.1:{server.getsockname()[1]}/schema"}, "1") == []
        with pytest.raises(BlockingIOError):
            server.accept()
