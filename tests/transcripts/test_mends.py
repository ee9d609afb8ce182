"""For every cause: a request that has it, and the same request after doing what its mend says."""

import json

import pytest

from loops.transcripts import lint
from loops.transcripts.causes import CAUSES, RULES

USER, DONE = {"role": "user", "content": "Go on."}, {"role": "assistant", "content": "Done."}
OBJECT = {"type": "object", "properties": {}}
TEXT, THINKING = {"type": "text", "text": "So."}, {"type": "thinking", "thinking": "Hm.", "signature": "s"}
IMAGE = {"type": "image_url", "image_url": {"url": "data:image/png;base64,AA=="}}
REASONING = {"type": "reasoning", "id": "rs_1", "summary": [], "content": [{"type": "reasoning_text", "text": "Hm."}]}
THINKS = {"type": "enabled", "budget_tokens": 1024}


def function(name="f", parameters=OBJECT, **more):
    return {"type": "function", "function": {"name": name, "parameters": parameters, **more}}


def call(call_id="c1", name="f", arguments="{}", **more):
    return {"id": call_id, "type": "function", "function": {"name": name, "arguments": arguments}, **more}


def asks(*calls, **more):
    return {"role": "assistant", "tool_calls": list(calls), **more}


def told(call_id="c1", content="ok"):
    return {"role": "tool", "tool_call_id": call_id, "content": content}


def says(*parts, role="user"):
    return {"role": role, "content": list(parts)}


def chat(*messages, model="gpt-4o", **more):
    return {"model": model, "messages": [USER, *messages], "tools": [function()], **more}


def one_call(call_id="c1", model="gpt-4o", **fields):
    return chat(asks(call(call_id, **fields)), told(call_id), model=model)


def with_schema(schema, **more):
    return chat(tools=[function(parameters=schema, **more)])


def holding(schema):
    return {"type": "object", "properties": {"a": schema}}


def use(call_id="c1", *before, role="assistant"):
    return says(*before, {"type": "tool_use", "id": call_id, "name": "f", "input": {}}, role=role)


def used(call_id="c1", **more):
    return {"type": "tool_result", "tool_use_id": call_id, "content": "ok", **more}


def claude(*messages, model="claude-opus-5", schema=OBJECT, **more):
    tools = [{"name": "f", "input_schema": schema}]
    return {"model": model, "max_tokens": 2000, "system": "Hi", "messages": messages or [USER], "tools": tools, **more}


def picture(media_type):
    return {"type": "image", "source": {"type": "base64", "media_type": media_type, "data": "AA=="}}


def items(*given, model="gpt-5", **more):
    tools = [{"type": "function", "name": "f", "parameters": OBJECT}]
    return {"model": model, "input": [USER, *given], "tools": tools, **more}


ITEM = {"type": "function_call", "call_id": "c1", "name": "f", "arguments": "{}"}
OUTPUT = {"type": "function_call_output", "call_id": "c1", "output": "ok"}
ASKING, CALLING = {"role": "user", "parts": [{"text": "Go on."}]}, {"functionCall": {"name": "f"}}
RESPONSE = {"functionResponse": {"name": "f", "response": {}}}


def gemini(*contents, model="gemini-2.5-pro", **declaration):
    return {"model": model, "contents": contents, "tools": [{"functionDeclarations": [{"name": "f", **declaration}]}]}


def turn(role, *parts):
    return {"role": role, "parts": list(parts)}


def gemini_round(calling=CALLING, response=RESPONSE, **more):
    return gemini(ASKING, turn("model", calling), turn("user", response), **more)


def bedrock(has_tools=True, **spec):
    messages = [
        says({"text": "Go on."}),
        says({"toolUse": {"toolUseId": "c1", "name": "f", "input": {}}}, role="assistant"),
        says({"toolResult": {"toolUseId": "c1", "content": [{"text": "ok"}]}}),
    ]
    config = {"toolConfig": {"tools": [{"toolSpec": {"name": "f", "inputSchema": {"json": OBJECT}, **spec}}]}}
    return {"modelId": "amazon.nova-pro-v1:0", "messages": messages, **(config if has_tools else {})}


def span(length):
    said = json.dumps([{"role": "user", "parts": [{"type": "text", "content": "Where is it?"}]}])[:length]
    attributes = {"gen_ai.operation.name": "chat", "gen_ai.input.messages": said}
    return [{"trace_id": "t", "span_id": "s", "name": "chat", "attributes": attributes}]


def rounds(*ids):
    return chat(*(message for each in ids for message in (asks(call(each)), told(each))))


GOOD, GOOD_CLAUDE, GOOD_ITEMS = one_call(), claude(USER, use(), says(used())), items(ITEM, OUTPUT)
CACHED = says(TEXT | {"cache_control": {"type": "ephemeral"}})
CLOSED = holding({"type": "string"}) | {"additionalProperties": False}
MENDS = {
    "unanswered_call": (chat(asks(call()), USER), chat(asks(call()), told(), USER)),
    "open_call": ([asks(call())], [asks(call()), told()]),
    "open_request": (chat(asks(call())), GOOD),
    "orphan_result": (chat(told()), GOOD),
    "result_of_stored_call": (items(OUTPUT, previous_response_id="r"), items(ITEM, OUTPUT, previous_response_id="r")),
    "duplicate_result": (chat(asks(call()), told(), told()), GOOD),
    "interleaved_message": (chat(asks(call()), USER, told()), chat(asks(call()), told(), USER)),
    "content_before_result": (claude(USER, use(), says(TEXT, used())), claude(USER, use(), says(used(), TEXT))),
    "split_results": (
        gemini(ASKING, turn("model", CALLING, CALLING), turn("user", RESPONSE), turn("user", RESPONSE)),
        gemini(ASKING, turn("model", CALLING, CALLING), turn("user", RESPONSE, RESPONSE)),
    ),
    "call_before_user": (gemini(turn("model", CALLING), turn("user", RESPONSE)), gemini_round()),
    "repeated_call": (rounds("c1", "c2", "c3"), rounds("c1", "c2")),
    "duplicate_call_id": (
        chat(asks(call(), call()), told(), told()),
        chat(asks(call(), call("c2")), told(), told("c2")),
    ),
    "call_id_used_before": (
        claude(USER, use(), says(used()), use(), says(used())),
        claude(USER, use(), says(used()), use("c2"), says(used("c2"))),
    ),
    "reused_call_id": (rounds("c1", "c1"), rounds("c1", "c2")),
    "missing_call_id": (one_call(""), GOOD),
    "call_id_too_long": (one_call("c" * 41), GOOD),
    "call_id_pattern": (claude(USER, use("f:0"), says(used("f:0"))), GOOD_CLAUDE),
    "missing_tool_name": (one_call(name="") | {"tools": []}, GOOD),
    "nameless_result": (gemini_round(response={"functionResponse": {"response": {}}}), gemini_round()),
    "call_name_pattern": (one_call(name="functions.f") | {"tools": []}, GOOD),
    "item_id": (items(ITEM | {"id": "call_1"}, OUTPUT), GOOD_ITEMS),
    "duplicate_item": (items(*[DONE | {"id": "msg_1"}] * 2), items(DONE | {"id": "msg_1"})),
    "cut_arguments": (one_call(arguments='{"a": "lo'), one_call(arguments='{"a": "long"}')),
    "empty_arguments": (one_call(arguments=""), GOOD),
    "joined_arguments": (one_call(arguments="{}{}"), chat(asks(call(), call("c2")), told(), told("c2"))),
    "invalid_arguments": (one_call(arguments="{'a': 1}"), GOOD),
    "arguments_not_an_object": (one_call(arguments='"{}"'), GOOD),
    "input_not_an_object": (
        gemini_round({"functionCall": {"name": "f", "args": "{}"}}),
        gemini_round({"functionCall": {"name": "f", "args": {}}}),
    ),
    "object_arguments": (one_call(arguments={"a": 1}), one_call(arguments=json.dumps({"a": 1}))),
    "unknown_tool": (one_call(name="g"), one_call(name="g") | {"tools": [function("g")]}),
    "schema_violation": (GOOD | {"tools": [function(parameters=OBJECT | {"required": ["a"]})]}, GOOD),
    "missing_reasoning": (
        one_call(model="deepseek-flash"),
        chat(asks(call(), reasoning_content=""), told(), model="deepseek-flash"),
    ),
    "missing_thinking_block": (
        claude(USER, use(), says(used()), model="deepseek-flash"),
        claude(USER, use("c1", THINKING), says(used()), model="deepseek-flash"),
    ),
    "missing_reasoning_item": (
        items(DONE, REASONING, ITEM, OUTPUT, model="deepseek-flash"),
        items(REASONING, DONE, ITEM, OUTPUT, model="deepseek-flash"),
    ),
    "missing_signature": (
        gemini_round(model="gemini-3-pro"),
        gemini_round(CALLING | {"thoughtSignature": "s"}, model="gemini-3-pro"),
    ),
    "unsigned_thinking": (claude(USER, use("c1", THINKING | {"signature": ""}), says(used())), GOOD_CLAUDE),
    "lone_reasoning": (items(REASONING, USER), items(REASONING, DONE, USER)),
    "reasoning_without_summary": (items({"type": "reasoning"}, DONE), items(REASONING, DONE)),
    "forced_choice_with_thinking": (claude(thinking=THINKS, tool_choice={"type": "any"}), claude(thinking=THINKS)),
    "thinking_budget": (claude(thinking=THINKS | {"budget_tokens": 500}), claude(thinking=THINKS)),
    "unknown_role": (
        chat(USER | {"role": "developer"}, model="deepseek-flash"),
        chat(USER | {"role": "system"}, model="deepseek-flash"),
    ),
    "system_first": (claude(USER | {"role": "system"}, USER), claude(USER, system=USER["content"])),
    "empty_assistant": (chat(DONE | {"content": None}, USER), chat(DONE | {"content": ""}, USER)),
    "empty_message": (claude(USER, says(role="assistant"), USER), claude(USER, USER)),
    "empty_text": (claude(USER, use("c1", TEXT | {"text": "\n"}), says(used())), GOOD_CLAUDE),
    "content_type": (chat(USER | {"content": TEXT}), chat(says(TEXT))),
    "part_type": (items(says(TEXT)), items(says(TEXT | {"type": "input_text"}))),
    "image_for_text_model": (chat(says(IMAGE), model="deepseek-v4-pro"), chat(says(IMAGE), model="deepseek-flash")),
    "image_address": (chat(says(IMAGE | {"image_url": "data:,"})), chat(says(IMAGE))),
    "image_type": (claude(says(picture("image/jpg"))), claude(says(picture("image/jpeg")))),
    "cache_marks": (claude(*[CACHED] * 5), claude(says(TEXT), *[CACHED] * 4)),
    "empty_tool_calls": (chat(DONE | {"tool_calls": []}), chat(DONE)),
    "call_without_type": (one_call(type=None), GOOD),
    "flat_call": (chat(asks({"id": "c1", "type": "function", "name": "f", "arguments": "{}"}), told()), GOOD),
    "foreign_call": (chat(use(), says(used())), GOOD),
    "call_in_message": (items(asks(call()), OUTPUT, OUTPUT | {"type": "item_reference"}), GOOD_ITEMS),
    "call_from_user": (claude(USER, use(role="user"), says(used())), GOOD_CLAUDE),
    "result_from_assistant": (claude(USER, use(), says(used(), role="assistant")), GOOD_CLAUDE),
    "non_string_result": (chat(asks(call()), told(content={"a": 1})), chat(asks(call()), told(content='{"a": 1}'))),
    "object_result": (items(ITEM, OUTPUT | {"output": {"a": 1}}), items(ITEM, OUTPUT | {"output": '{"a": 1}'})),
    "result_not_an_object": (
        gemini_round(response={"functionResponse": {"name": "f", "response": [1]}}),
        gemini_round(response={"functionResponse": {"name": "f", "response": {"result": [1]}}}),
    ),
    "empty_error_result": (
        claude(USER, use(), says(used(is_error=True, content=""))),
        claude(USER, use(), says(used(is_error=True, content="It timed out."))),
    ),
    "markup_in_answer": (chat(DONE | {"content": '<tool_call>{"name": "f"}</tool_call>'}), GOOD),
    "chosen_tool": (chat(tool_choice=function("g")), chat(tool_choice=function())),
    "no_tool_config": (bedrock(has_tools=False), bedrock()),
    "too_many_tools": (chat(tools=[function(f"f{n}") for n in range(129)]), chat()),
    "tool_name_pattern": (chat(tools=[function("shop.f")]), chat(tools=[function("shop_f")])),
    "duplicate_tool": (chat(tools=[function()] * 2, model="deepseek-flash"), chat(model="deepseek-flash")),
    "tool_without_type": (chat(tools=[function() | {"type": None}]), chat()),
    "flat_tool": (chat(tools=items()["tools"]), chat()),
    "nested_tool": (items(tools=[function()]), items()),
    "no_input_schema": (claude(tools=[{"name": "f", "parameters": OBJECT}]), claude()),
    "empty_description": (bedrock(description=""), bedrock()),
    "schema_root": (chat(tools=[function(parameters={})], model="deepseek-flash"), chat(model="deepseek-flash")),
    "schema_top_level": (claude(schema=OBJECT | {"anyOf": [OBJECT]}), claude(schema=holding({"anyOf": [OBJECT]}))),
    "array_without_items": (
        with_schema(holding({"anyOf": [{"type": "array"}]})),
        with_schema(holding({"anyOf": [{"type": "array", "items": {"type": "string"}}]})),
    ),
    "invalid_schema": (with_schema(OBJECT | {"required": None}), with_schema(OBJECT)),
    "strict_schema": (with_schema(CLOSED, strict=True), with_schema(CLOSED | {"required": ["a"]}, strict=True)),
    "property_name": (claude(schema=OBJECT | {"properties": {"a[]": {}}}), claude(schema=holding({}))),
    "schema_keyword": (gemini(ASKING, parameters=CLOSED), gemini(ASKING, parametersJsonSchema=CLOSED)),
    "unread_content": (chat(says({"invokeAction": {"name": "f"}}, role="assistant"), model="any"), GOOD),
    "cut_attribute": (span(40), span(None)),
}


@pytest.mark.parametrize("kind", CAUSES)
def test_following_the_mend_clears_the_finding(load, kind):
    [broken], [mended] = map(load, MENDS[kind])
    assert [found.kind for found in lint(broken)] == [kind]
    assert lint(mended) == []


def test_each_cause_has_a_mend_of_its_own_and_each_rule_a_cause():
    assert len({cause.mend for cause in CAUSES.values()}) == len(CAUSES)
    assert {cause.rule for cause in CAUSES.values()} == RULES.keys()


def test_a_providers_rule_names_its_source(load):
    [found] = lint(load(MENDS["empty_text"][0])[0])
    assert found.source.startswith("https://")


def test_what_a_provider_refuses_comes_before_what_it_accepts(load):
    [transcript] = load(chat(asks(call(name="g")), told(), asks(call("c2")), USER))
    assert [found.rule for found in lint(transcript)] == ["unanswered_call", "unknown_tool"]
