"""Whatever a model or an import hands us, each request that we build passes the table of what providers refuse."""

import json

import pytest
from hypothesis import HealthCheck, Phase, given, settings
from hypothesis import strategies as st

from loops import Agent, Model, transcripts
from loops.actions import exports, forks
from loops.providers.scripted import completion
from loops.runner import agent_registry
from tests.support.bank import Bank
from tests.support.transcripts import import_bytes, imported, result, says, user
from tests.transcripts.test_mends import MENDS

# A profile, one of its models, the API, and its path.
SERVERS = [
    ("deepseek", "deepseek-flash", "chat", "/chat/completions"),
    ("deepseek", "deepseek-flash", "responses", "/responses"),
    ("deepseek", "deepseek-flash", "messages", "/v1/messages"),
    ("openai", "gpt-5", "chat", "/chat/completions"),
    ("openai", "gpt-5", "responses", "/responses"),
    ("anthropic", "claude-opus-5", "messages", "/v1/messages"),
    ("gemini", "gemini-3-pro", "chat", "/chat/completions"),
    ("mistral", "mistral-large-latest", "chat", "/chat/completions"),
]
TEXTS = st.sampled_from(["", " ", "\n\n", "One moment."])
CALLS = st.tuples(
    st.sampled_from(["a", "b", "abcdefghi", "functions.get:0", "c" * 39, "c" * 70]),
    st.sampled_from(["get_order", "get_order", "no.such tool", "x" * 70]),
    st.sampled_from(['{"order_id": "A"}', "{}", "", '{"order', "[1]"]),
)
ROUNDS = st.lists(st.tuples(TEXTS, st.lists(CALLS, min_size=1, max_size=2)), min_size=1, max_size=2)
quickly = settings(
    phases=[Phase.generate],
    max_examples=8,
    deadline=None,
    derandomize=True,
    database=None,
    suppress_health_check=list(HealthCheck),
)


def chat_calls(made):
    return [{"id": i, "type": "function", "function": {"name": name, "arguments": text}} for i, name, text in made]


def reply(api, number, text, made):
    """As a provider with that API would send it, reasoning and all."""
    if api == "messages":
        blocks = [{"type": "thinking", "thinking": "Hm.", "signature": "s"}, {"type": "text", "text": text}]
        blocks += [{"type": "tool_use", "id": i, "name": name, "input": {}} for i, name, _ in made]
        return {"type": "message", "content": blocks, "stop_reason": "tool_use" if made else "end_turn"}
    if api == "responses":
        thought = {"type": "reasoning", "id": f"rs_{number}", "summary": [], "encrypted_content": "e"}
        items = [thought | {"content": [{"type": "reasoning_text", "text": "Hm."}]}]
        items.append({"type": "message", "role": "assistant", "content": [{"type": "output_text", "text": text}]})
        items += [{"type": "function_call", "call_id": i, "name": name, "arguments": a} for i, name, a in made]
        return {"object": "response", "status": "completed", "output": items}
    signed = [each | {"extra_content": {"google": {"thought_signature": "s"}}} for each in chat_calls(made)]
    body = completion("tool_calls" if made else "stop", text, signed)
    body["choices"][0]["message"]["reasoning_content"] = "Hm."
    return body


def refused(request, path):
    transcript = transcripts.read_exchange(request, path=path)
    assert transcript.request.api
    return [found.text for found in transcripts.lint(transcript) if found.is_refused]


@pytest.fixture(params=SERVERS, ids=lambda server: f"{server[0]}-{server[2]}")
def server(request, engine, provider):
    profile, name, api, path = request.param
    options = {"api_key_env": "DEEPSEEK_API_KEY", "thinking": profile == "deepseek"}
    model = Model(name, profile=profile, api=api, base_url=provider.url, **options)
    agent_registry.agents()["shop"] = Agent("shop", model=model, tools=Bank().tools)
    provider.fallback = reply(api, 0, "Done.", [])
    return api, path


@quickly
@given(rounds=ROUNDS)
def test_the_loop_its_forks_and_its_export(engine, provider, server, rounds):
    api, path = server
    provider.script, provider.requests = [], []
    task = engine.run(*(reply(api, number, *each) for number, each in enumerate(rounds, 1)))
    provider.script = []
    developer = engine.actor("developer")
    engine.work(forks.fork(developer, task.pk, task.requests + 1, "shop", forks.Changes(new_message="Again.")))
    assert len(provider.requests) > 1
    assert [refused(request, path) for request in provider.requests] == [[]] * len(provider.requests)
    assert refused(json.loads(exports.request_text(developer, task.pk)), "/chat/completions") == []


@quickly
@given(rounds=ROUNDS, is_answered=st.booleans(), new_message=st.sampled_from(["", "Again."]))
def test_a_fork_of_an_import(engine, provider, server, rounds, is_answered, new_message):
    entries = [user("Hi."), says(""), user(" ")]
    for text, made in rounds:
        entries.append(says(text, tool_calls=chat_calls(made)))
        entries += [result(call_id, text) for call_id, _, _ in made if is_answered]
    task, provider.requests = imported(*entries), []
    changes = forks.Changes(new_message=new_message)
    engine.work(forks.fork(engine.actor("developer"), task.pk, task.requests + 1, "shop", changes))
    assert [refused(request, server[1]) for request in provider.requests] == [[]]


@pytest.mark.parametrize("kind", [kind for kind, (_, mended) in MENDS.items() if isinstance(mended, dict)])
def test_exporting_a_sound_import_adds_no_fault(engine, kind):
    [stored] = import_bytes(json.dumps(MENDS[kind][1]).encode())
    assert refused(json.loads(exports.request_text(engine.actor("developer"), stored.task_id)), "") == []
