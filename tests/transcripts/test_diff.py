import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loops.transcripts.diff import Pair, Step, align, differing_paths

FIND, PAY, MAIL = Step("find", '{"id": 1}', "found"), Step("pay", '{"sum": 5}', "paid"), Step("mail", "{}", None)


def test_runs_are_aligned_by_call():
    pairs = align([FIND, PAY, MAIL], [Step("find", '{"id":1}', "found"), FIND, Step("pay", '{"sum": 6}', "no")])
    assert pairs == [Pair(0, 0), Pair(None, 1), Pair(1, 2, ("sum",), True), Pair(2, None)]


def test_a_shared_start_is_never_the_divergence():
    assert align([FIND, PAY, MAIL], [FIND, MAIL, FIND, PAY, MAIL])[:2] == [Pair(0, 0), Pair(None, 1)]


@pytest.mark.parametrize(
    ("left", "right", "paths"),
    [
        ('{"a": 1.0, "b": 2}', '{"b":2,"a":1}', ()),
        ('{"a": [{"b": 1}], "c": null}', '{"a": [{"b": true}, 2]}', ("a.0.b", "a.1", "c")),
        ('{"a": 0.10000000000000000001}', '{"a": 0.1}', ("a",)),
        ('{"a"', "{}", ("",)),
    ],
)
def test_paths(left, right, paths):
    assert differing_paths(left, right) == paths


RUNS = st.lists(st.sampled_from([FIND, PAY, MAIL, PAY._replace(arguments="{"), PAY._replace(result="")]), max_size=8)


@settings(derandomize=True, deadline=None, database=None)
@given(RUNS, RUNS)
def test_every_call_appears_once_and_in_order(left, right):
    pairs = align(left, right)
    assert [pair.left for pair in pairs if pair.left is not None] == list(range(len(left)))
    assert [pair.right for pair in pairs if pair.right is not None] == list(range(len(right)))
    assert all(pair == Pair(at, at) for at, pair in enumerate(pairs)) == (left == right)
