"""A provider's own error is tied to a finding only if both are about the same thing."""

import json

import pytest

from loops.transcripts import explain, lint, what_was_checked
from tests.transcripts import test_mends as built
from tests.transcripts.test_mends import MENDS, TEXT, USER, asks, call, chat, claude, function, says, told, use, used


def explained(load, request, response):
    response = {"error": {"message": response}} if isinstance(response, str) else response
    [transcript] = load({"request": request, "response": response})
    error = explain(transcript, lint(transcript))
    return error.finding and error.finding.kind, error.message_index


@pytest.mark.parametrize(
    ("kind", "words", "index"),
    [
        ("unanswered_call", "An assistant message must be followed by tool messages. These had none: c1", 1),
        ("content_before_result", "messages.1: `tool_use` ids were found without `tool_result` blocks: c1.", 1),
        ("empty_text", "messages: text content blocks must contain non-whitespace text", 1),
        ("image_for_text_model", "Failed to deserialize: messages[1]: unknown variant `image_url`, expected `text`", 1),
        ("missing_thinking_block", "The `content[].thinking` in the thinking mode must be passed back to the API.", 1),
        ("split_results", "Please ensure that the number of function response parts is equal to the calls.", 3),
        ("lone_reasoning", "Item 'rs_1' of type 'reasoning' was provided without its required following item.", 1),
        ("array_without_items", "Invalid schema for function 'f': array schema missing items.", None),
        ("property_name", "tools.0.custom.input_schema.properties: Property keys should match pattern", None),
        ("no_tool_config", "The toolConfig field must be defined when using toolUse and toolResult blocks.", None),
    ],
)
def test_an_error_is_tied_to_its_cause(load, kind, words, index):
    assert explained(load, MENDS[kind][0], words) == (kind, index)


def test_an_error_about_something_else_is_not_explained(load):
    request = MENDS["unanswered_call"][0]
    assert explained(load, request, "This model's maximum context length is 8192 tokens.") == (None, None)
    assert explained(load, request, "messages.2.content.0: Extra inputs are not permitted") == (None, 2)
    assert explained(load, request, "messages.77.content.0: Extra inputs are not permitted") == (None, None)


def test_of_two_like_findings_the_named_one_explains(load):
    blank = says(TEXT | {"text": ""})
    request = claude(blank, use(), says(used()), blank)
    assert explained(load, request, "messages.3.content.0: text content blocks must be non-empty") == ("empty_text", 3)
    assert explained(load, request, "messages.1.content.0: text content blocks must be non-empty") == (None, 1)
    request = chat(asks(call()), USER, asks(call("c2")), USER, asks(call("c3")), told("c3"))
    assert explained(load, request, "No tool output found for tool call c2.") == ("unanswered_call", 3)
    assert explained(load, request, "No tool output found for tool call c3.") == (None, 5)


def test_an_error_about_another_tool_is_not_explained(load):
    request = chat(tools=[function(), function("g", built.holding({"type": "array"}))])
    for number, kind in enumerate([None, "array_without_items"]):
        error = {"message": "Invalid schema: array schema missing items.", "param": f"tools[{number}].function"}
        assert explained(load, request, {"error": error}) == (kind, None)


def test_behind_a_gateway_the_error_tells_whose_rule_it_was(load):
    request = built.one_call("c" * 41, model="our-deployment")
    passed_on = json.dumps({"error": {"message": "Invalid 'messages[1].tool_calls[0].id': string too long."}})
    response = {"error": {"message": "Provider returned error", "metadata": {"raw": passed_on}}}
    assert lint(load(request)[0]) == []
    assert explained(load, request, response) == ("call_id_too_long", 1)


@pytest.mark.parametrize(
    ("response", "is_refusal"),
    [
        ({"error": {"message": "Unknown parameter: 'timeout'.", "type": "invalid_request_error"}}, True),
        ({"error": {"message": "This response_format type is unavailable now", "code": 400}}, True),
        ({"error": {"message": "The prompt has 529 tokens, and the limit is 500."}}, True),
        ({"error": {"message": "messages.0.api_key: Extra inputs are not permitted"}}, True),
        ({"status_code": 400, "body": {"error": {"message": "Invalid value: 'cancelled'."}}}, True),
        ({"error": {"message": "The tool get_balance is not valid.", "type": "invalid_request_error"}}, True),
        ({"error": "Error code: 422 - unknown field `quota`"}, True),
        ({"status_code": 400, "body": {"error": {"message": "Your credit balance is too low."}}}, False),
        ({"status_code": 403, "body": {"error": {"message": "No.", "type": "invalid_request_error"}}}, False),
        ({"error": {"message": "Slow down.", "type": "rate_limit_error"}}, False),
        ({"error": {"message": "Not now.", "code": 503}}, False),
        ({"status_code": 500, "body": {"error": {"message": "Oops."}}}, False),
        ({"error": {"message": "Incorrect API key provided.", "type": "invalid_request_error"}}, False),
        ({"error": {"message": "Insufficient Balance"}}, False),
        ({"message": "Wait.", "__type": "ThrottlingException"}, False),
        ({"error": "Error code: 502 - upstream"}, False),
        ({"error": "Request timed out."}, False),
    ],
)
def test_only_an_error_about_the_request_is_a_refusal(load, response, is_refusal):
    [transcript] = load({"request": chat(), "response": response})
    assert explain(transcript, []).is_refusal == is_refusal


@pytest.mark.parametrize(("status", "is_refusal"), [(400, True), (429, False)])
def test_a_har_files_status_tells_what_its_words_do_not(load, status, is_refusal):
    response = {"status": status, "content": {"text": json.dumps({"error": {"message": "No."}})}}
    entry = {"request": {"postData": {"text": json.dumps(chat())}}, "response": response}
    [transcript] = load({"log": {"entries": [entry]}})
    assert explain(transcript, []).is_refusal == is_refusal


WORDS = "The toolConfig field must be defined when using toolUse and toolResult content blocks."


@pytest.mark.parametrize(
    "printed",
    [
        json.dumps({"message": WORDS}),
        json.dumps([{"error": {"code": 400, "message": WORDS}}]),
        f"ClientError: An error occurred (ValidationException) when calling the Converse operation: {WORDS}",
        f"BadRequestError: Error code: 400 - { ({'error': {'message': WORDS}})!r}",
    ],
)
def test_an_error_that_is_pasted_after_its_request(load, printed):
    [transcript] = load(f"{json.dumps(MENDS['no_tool_config'][0])}\n{printed}\n")
    error = explain(transcript, lint(transcript))
    assert (error.words, error.finding.kind) == (WORDS, "no_tool_config")


@pytest.mark.parametrize(
    ("data", "words"),
    [
        ([USER], "not a whole request"),
        (chat(model="qwen3"), "points to no provider's own rules"),
        (claude(model="deepseek-flash"), "DeepSeek's known rules for messages and tools in Messages"),
        ({"model": "claude-opus-5", "max_tokens": 9, "messages": [USER]}, "Anthropic's known rules"),
    ],
)
def test_a_clean_result_says_what_was_checked(load, data, words):
    assert words in what_was_checked(load(data)[0])
