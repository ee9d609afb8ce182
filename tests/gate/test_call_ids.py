"""A call's id is the same for a replayed reply, and differs for any other."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from countersign_client.call_ids import call_id


def chat(words, models_id, **metadata):
    call = {"id": models_id, "function": {"name": "refund", "arguments": "{}"}}
    return [{"role": "user", "content": words, **metadata}, {"role": "assistant", "tool_calls": [call], **metadata}]


def responses(words, models_id, **metadata):
    said = {"role": "user", "content": [{"type": "input_text", "text": words}], **metadata}
    return [said, {"type": "function_call", "call_id": models_id, **metadata}]


def pydantic_ai(words, models_id, **metadata):
    return [{"parts": [{"content": words, **metadata}]}, {"parts": [{"tool_call_id": models_id}], **metadata}]


@pytest.mark.parametrize("history", [chat, responses, pydantic_ai])
@settings(max_examples=25, derandomize=True, deadline=None, database=None)
@given(texts=st.lists(st.text(min_size=1, max_size=20), min_size=2, max_size=2, unique=True))
def test_only_the_texts_the_call_ids_and_the_place_count(history, texts):
    words, other = texts
    made = call_id(history(words, "call_0", id="a", timestamp=1), 0, "call_0")
    loaded = json.loads(json.dumps(history(words, "call_0", id="b", timestamp=2), sort_keys=True))
    assert call_id(loaded, 0, "call_0") == made
    others = [
        call_id(history(other, "call_0"), 0, "call_0"),
        call_id(history(words, "call_1"), 0, "call_0"),
        call_id(history(words, "call_0"), 1, "call_0"),
        call_id(history(words, "call_0") * 2, 0, "call_0"),
    ]
    assert len({made, *others}) == 5
