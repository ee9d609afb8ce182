"""Replies recorded from real servers, kept outside the repository, and the providers' own SDKs."""

import json

import pytest

from loops.models import Attempt, Task
from tests.ingest.support import as_json, outline, settle, task_of, user
from tests.providers.loopback import chunked
from tests.support.shared import DATA, expected_of, needs_shared

pytestmark = needs_shared
RECORDED = {
    name: expected | {"folder": DATA / folder}
    for folder in ("responses", "anthropic")
    for name, expected in expected_of(folder).items()
}
PATHS = {"chat": "chat/completions", "responses": "responses", "anthropic": "messages"}


def played(name):
    expected = RECORDED[name]
    raw = (expected["folder"] / expected["file"]).read_bytes()
    pieces = (raw[at : at + 997] for at in range(0, len(raw), 997))
    return raw, chunked(pieces) if expected["stream"] else as_json(raw, expected["http_status"])


@pytest.mark.slow
def test_every_recording_passes_byte_for_byte_and_is_read(dana, upstream, subtests):
    for name, expected in RECORDED.items():
        with subtests.test(name):
            sent = json.dumps({"model": "m", "messages": [user(name)]}).encode()
            sent = (expected["folder"] / expected["request"]).read_bytes() if expected.get("request") else sent
            raw, reply = played(name)
            got = dana.post(PATHS[expected["api"]], sent, reply, Countersign_Session=name)
            assert (upstream.seen[-1].body, got.status_code, got.content) == (sent, expected["http_status"], raw)
            task = task_of(got)
            attempt = Attempt.objects.filter(task=task).order_by("pk").last()
            if expected["error"]:
                assert expected["error"]["message"][:100] in attempt.error
                continue
            last = task.rounds.order_by("number").last()
            calls = list(last.proposals.order_by("position").values_list("tool", flat=True))
            # Where a provider's own tool stands between two texts, the reader starts a new line.
            assert (attempt.error, (last.text or "").replace("\n", "")) == ("", expected["content"].replace("\n", ""))
            assert [each["name"] for each in expected["tool_calls"]] == calls[
                len(calls) - len(expected["tool_calls"]) :
            ]
            assert attempt.output_tokens == (expected["usage"] or {}).get("completion_tokens")


def chat_loop(url, token, stream):
    import openai

    completions = openai.OpenAI(base_url=f"{url}/agents/desk/v1", api_key=token, max_retries=0).chat.completions
    messages = [user("Go.")]
    for _ in range(2):
        if stream:
            with completions.stream(model="m", messages=messages) as events:
                message = events.get_final_completion().choices[0].message
        else:
            message = completions.create(model="m", messages=messages).choices[0].message
        messages.append(message)
        messages += [{"role": "tool", "tool_call_id": each.id, "content": "fine"} for each in message.tool_calls or ()]


def responses_loop(url, token, stream):
    import openai

    responses = openai.OpenAI(base_url=f"{url}/agents/desk/v1", api_key=token, max_retries=0).responses
    items = [user("Go.")]
    for _ in range(2):
        reply = responses.create(model="m", input=items, stream=stream)
        output = (list(reply)[-1].response if stream else reply).output
        calls = [each for each in output if each.type == "function_call"]
        items += [*output, *({"type": "function_call_output", "call_id": c.call_id, "output": "fine"} for c in calls)]


def messages_loop(url, token, stream):
    import anthropic

    client = anthropic.Anthropic(base_url=f"{url}/agents/desk", api_key=token, max_retries=0)
    messages = [user("Go.")]
    for _ in range(2):
        if stream:
            with client.messages.stream(model="m", max_tokens=9, messages=messages) as events:
                blocks = events.get_final_message().content
        else:
            blocks = client.messages.create(model="m", max_tokens=9, messages=messages).content
        told = [{"type": "tool_result", "tool_use_id": b.id, "content": "fine"} for b in blocks if b.type == "tool_use"]
        messages += [{"role": "assistant", "content": blocks}, user(told)]


@pytest.mark.parametrize(
    ("loop", "first", "second"),
    [
        (chat_loop, "deepseek_think_round2_parallel", "deepseek_think_round3_final"),
        (chat_loop, "deepseek_think_stream_parallel", "deepseek_stream_round2_final"),
        (responses_loop, "deepseek_responses_call", "deepseek_responses_final"),
        (responses_loop, "deepseek_responses_stream_call", "deepseek_responses_stream_final"),
        (messages_loop, "anthropic_thinking_call", "anthropic_thinking_final"),
        (messages_loop, "anthropic_stream_thinking_call", "anthropic_stream_max_tokens"),
    ],
)
@pytest.mark.slow
def test_an_sdks_loop_is_one_task(dana, upstream, loop, first, second):
    upstream.replies += [played(first)[1], played(second)[1]]
    loop(dana.url, dana.token, RECORDED[first]["stream"])
    settle()
    task = Task.objects.get()
    calls = [f"{each['name']} {each['id']} -> fine" for each in RECORDED[first]["tool_calls"]]
    before = [f"model: {text}"] if (text := RECORDED[first]["content"]) else []
    assert outline(task) == ["user: Go.", *before, *calls, f"model: {RECORDED[second]['content']}"]
    assert task.tokens == sum(RECORDED[name]["usage"]["total_tokens"] for name in (first, second))
