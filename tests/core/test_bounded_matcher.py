from difflib import SequenceMatcher
from unittest import mock

from hypothesis import given, settings
from hypothesis import strategies as st

from loops.core import bounded_matcher
from loops.core.bounded_matcher import BoundedMatcher

TEXTS = st.text("abc", max_size=30)


@settings(derandomize=True)
@given(TEXTS, TEXTS, st.integers(0, 500))
def test_with_any_limit_the_changes_turn_one_text_into_the_other(before, after, steps):
    assert BoundedMatcher(before, after).get_opcodes() == SequenceMatcher(None, before, after, False).get_opcodes()
    with mock.patch.object(bounded_matcher, "MOST_STEPS", steps):
        changes = BoundedMatcher(before, after).get_opcodes()
    assert "".join(before[a:b] if tag == "equal" else after[c:d] for tag, a, b, c, d in changes) == after


def test_repeating_words_are_searched_only_a_few_times():
    find = SequenceMatcher.find_longest_match
    with mock.patch.object(SequenceMatcher, "find_longest_match", autospec=True, side_effect=find) as searches:
        BoundedMatcher(["a"] * 2000, ["a", "b"] * 1000).get_opcodes()
    assert searches.call_count < 5
