import json
import tracemalloc

import pytest

from loops.transcripts import UnreadableError, assembly
from loops.transcripts.density import is_too_dense


@pytest.mark.parametrize("value", ["0.5", "1E5", "{}", "[]", "[[1]]"])
@pytest.mark.parametrize("start", ['{"data":[', '{\n"data":['])
def test_a_file_of_tiny_values_is_refused_in_a_few_times_its_size(load, value, start):
    data = f"{start}{f'{value},' * (2_000_000 // len(value))}0]}}".encode()
    tracemalloc.start()
    try:
        with pytest.raises(UnreadableError, match="16 times its size"):
            load(data)
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert peak < 10 * len(data)


def test_the_same_signs_in_a_message_are_only_text(load):
    content = 'a \\" quote, ' + "0.5,{}," * 400_000
    [transcript] = load([{"role": "user", "content": "short"}, {"role": "user", "content": content}])
    assert transcript.messages[1].text == content


def test_short_messages_token_ids_and_embeddings_are_not_too_dense():
    for value in ({"role": "user", "content": "Hi"}, 31337, 1, -0.0123456789):
        assert not is_too_dense(json.dumps([value] * 1_000_000 if isinstance(value, int) else [value] * 300_000))


def test_endless_entries_that_are_no_messages_are_refused(load, monkeypatch):
    monkeypatch.setattr(assembly, "MOST_UNKNOWN_IN_A_ROW", 10)
    message = '{"role": "user", "content": "Hi"}\n'
    assert len(load((message + "{}\n" * 10) * 2)[0].messages) == 22
    with pytest.raises(UnreadableError, match="more than 10 entries in a row"):
        load(message + "{}\n" * 11)
