import copy
import io
import json
from collections import Counter

import pytest
from hypothesis import example, given, settings
from hypothesis import strategies as st

from loops.transcripts import UnreadableError, lint, read, source
from tests.support.shared import DATA, expected_of, needs_shared

FORMATS = ["chat", "responses", "anthropic", "claude-code", "gemini", "langchain", "pydantic-ai"]
HELLO, BYE = {"role": "user", "content": "Hello\u2028there"}, {"role": "assistant", "content": "Bye"}
LINE = json.dumps({"messages": [HELLO]})


@pytest.mark.parametrize("name", FORMATS)
def test_each_format_gives_the_same_conversation(load, samples, name):
    [transcript] = load(samples[name])
    question, asking, answer = [turn for turn in transcript.turns() if turn.role in ("user", "assistant")]
    assert (transcript.format, lint(transcript)) == (name, [])
    assert (question.text, answer.text) == ("Where are parcels P-1 and P-2?", "P-1 is in Łódź.")
    assert (asking.round, asking.reasoning, asking.extras, answer.round) == (1, "Track both.", [], 2)
    assert [call.arguments for call in asking.calls] == ['{"parcel": "P-1"}', '{"parcel": "P-2"}']
    first, second = (call.result for call in asking.calls)
    assert ("in Łódź" in first.text, "no such parcel" in second.text) == (True, True)
    assert (first.is_error, second.is_error) == (False, name not in ("chat", "responses"))


@pytest.mark.parametrize(
    ("record", "name"),
    [
        ({"traj": [HELLO, BYE]}, "chat"),
        ({"items": [HELLO, BYE]}, "responses"),
        ({"simulations": [{"messages": [HELLO, BYE]}, {"messages": []}]}, "chat"),
        ({"custom_id": "1", "body": {"messages": [HELLO, BYE]}}, "chat"),
        ({"request": {"messages": [HELLO]}, "response": {"choices": [{"message": BYE}]}}, "chat"),
        ({"request": {"messages": [HELLO]}, "response": {**BYE, "type": "message", "stop_reason": "x"}}, "anthropic"),
        (
            {
                "responses_create_params": {"model": "m", "input": HELLO["content"]},
                "response": {"output": [{**BYE, "type": "message"}]},
            },
            "responses",
        ),
        (
            {"events": [{"content": {"role": m["role"], "parts": [{"text": m["content"]}]}} for m in (HELLO, BYE)]},
            "gemini",
        ),
    ],
)
def test_wrappers(load, record, name):
    for saved, copies in ((record, 1), ([record, record], 2), (f"{json.dumps(record)}\n" * 3, 3)):
        found = [(each.format, [(m.index, m.text) for m in each.messages]) for each in load(saved)]
        assert found == [(name, [(0, HELLO["content"]), (1, "Bye")])] * copies


def test_what_is_not_understood_is_kept(load):
    image = {"type": "image_url", "image_url": {"url": "x"}}
    entries = [7, {"role": "user", "content": [image, {"type": "text", "text": "Hi"}]}, {"novel": True}, [1], BYE]
    [transcript] = load({"messages": entries, "reward": 1})
    assert [turn.extras for turn in transcript.turns()] == [[7], [image], [{"novel": True}], [[1]], []]
    assert [json.loads(message.raw_json) for message in transcript.messages] == entries
    assert transcript.envelope == {"reward": 1}


@pytest.mark.parametrize(
    ("arguments", "rules"),
    [
        ('{"amount": 0.10000000000000000001, "id": 12345678901234567890123}', []),
        ('{"to": {"a": 1, "a": 2}}', ["invalid_arguments"]),
        ('{"amount": NaN}', ["invalid_arguments"]),
        ('{"amount": -Infinity}', ["invalid_arguments"]),
        ('"{}"', ["invalid_arguments"]),
    ],
)
def test_object_arguments_are_kept_exactly(load, arguments, rules):
    block = f'{{"type": "tool_use", "id": "a", "name": "pay", "input": {arguments}}}'
    [transcript] = load(f'[{{"role": "assistant", "content": [{block}]}}]')
    assert transcript.calls[0].arguments == arguments
    assert [found.rule for found in lint(transcript)] == [*rules, "open_call"]


def test_the_digest_follows_content_not_the_way_of_saving(load):
    text = json.dumps([HELLO, BYE], indent=2, ensure_ascii=False)
    saved = [text.encode(name) for name in ("utf-8", "utf-8-sig", "utf-16", "utf-32-be")]
    saved += [text.replace("\n", "\r\n"), json.dumps([HELLO, BYE], sort_keys=True)]
    saved += ["\r\n\r\n".join(json.dumps(message, ensure_ascii=False) for message in (HELLO, BYE))]
    saved += ["\n".join(json.dumps(message, indent=1) for message in (HELLO, BYE))]
    [digest] = {transcript.digest() for data in saved for transcript in load(data)}
    assert digest != load([BYE, HELLO])[0].digest()
    with pytest.raises(ValueError, match="no digest"):
        load(text, keep_raw=False)[0].digest()


@pytest.mark.parametrize(
    ("data", "words"),
    [
        (" \n", "empty"),
        ("[]", "no messages"),
        ('{"name": "x"}', "known format"),
        ('{"items": [{"sku": 1}]}', "known format"),
        (f"{LINE}\n\n{LINE[:-1]}\n{LINE}", "line 3, .* cut short"),
        (f"{LINE[:-1]}\n{LINE}", "line 1, .* cut short"),
        (f'{LINE}\n{{"name": "x"}}', "line 2: not a whole transcript"),
        (f'{{"name": "x"}}\n{LINE}', "line 1: not a transcript"),
        (f"{json.dumps(HELLO)}\n{LINE}", "line 2: a whole transcript"),
        (f"[{LINE}, 5]", "record 2"),
        ('\n[\n {"role": "user"},\n oops]', "line 4, column 2"),
        (f"{LINE}\n".encode() * 500 + b'"\xe9"', "line 501: not UTF-8"),
        ("[" * 100_000, "200 levels"),
        (f"[{'9' * 5000}]", "number too large"),
        ("[1e99999999999999999999999]", "number too large"),
    ],
    ids=lambda value: repr(value[-24:]),
)
def test_an_unreadable_file_says_why_and_where(load, data, words):
    with pytest.raises(UnreadableError, match=words):
        load(data)


def test_nesting_stops_at_exactly_the_limit(load):
    def nested(levels):
        return f'{{"role": "user", "content": {"[" * (levels - 1)}{"]" * (levels - 1)}}}'

    assert len(load(nested(200))[0].digest()) == 64
    with pytest.raises(UnreadableError, match="200 levels"):
        load(nested(201))


def test_a_large_file_is_refused_unread(tmp_path):
    with (tmp_path / "large.jsonl").open("w+b") as file:
        file.write(f"{LINE}\n".encode() * 3)
        file.truncate(source.MAX_BYTES + 1)
        file.seek(0)
        with pytest.raises(UnreadableError, match="200 MB"):
            next(read(file))


def test_json_lines_are_read_as_needed_and_the_file_is_left_open():
    file = io.BytesIO(f"{LINE}\n".encode() * 50_000)
    assert next(read(file)).place == "line 1"
    assert file.tell() < len(file.getvalue()) / 4


def slots(value):
    for key in value if isinstance(value, dict) else range(len(value)):
        yield value, key
        if isinstance(value[key], dict | list):
            yield from slots(value[key])


WORDS = st.sampled_from(["", "type", "role", "content", "parts", "id", "name", "user", "tool", "message", "\ud800"])
JUNK = st.recursive(
    st.none() | st.booleans() | st.integers() | st.floats() | WORDS,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(WORDS, inner, max_size=2),
    max_leaves=4,
)


@pytest.mark.parametrize("name", FORMATS)
@settings(derandomize=True, max_examples=12, deadline=None, database=None)
@given(junk=JUNK)
@example(junk=float("nan"))
@pytest.mark.slow
def test_a_wrong_type_anywhere_is_read_or_refused(load, samples, name, junk):
    data = copy.deepcopy(samples[name])
    for holder, key in list(slots(data)):
        original = holder[key]
        for holder[key] in (junk, [junk], {"type": junk}):
            try:
                transcripts = load(data)
            except UnreadableError:
                continue
            for transcript in transcripts:
                shown = sorted(message.index for turn in transcript.turns() for message in turn.messages)
                assert shown == list(range(len(transcript.messages)))
                assert all(found.message_index in (None, *shown) for found in lint(transcript))
        holder[key] = original


@needs_shared
def test_real_transcripts_are_read_whole(load):
    corpus = DATA / "transcripts"
    for name, expected in expected_of("transcripts").items():
        transcripts = load((corpus / name).read_bytes())
        turns = [turn for transcript in transcripts for turn in transcript.turns()]
        calls = [call for turn in turns for call in turn.calls]
        assert len({transcript.digest() for transcript in transcripts}) == expected["transcripts"], name
        assert Counter(call.tool for call in calls) == expected["tools"], name
        assert sum(call.result is None for call in calls) == expected["unanswered"], name
        assert sum(len(turn.stray_results) for turn in turns) == expected["orphans"], name
