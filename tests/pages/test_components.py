import html
import json
import re
from datetime import timedelta

import pytest
from hypothesis import given
from hypothesis import strategies as st

from console.templatetags import ui

ANY_TEXT = st.text(st.characters() | st.sampled_from("\0\ud800<>&\"'\u202e\u200b\U000e0041"))
ANY_JSON = st.recursive(
    st.none() | st.booleans() | st.integers() | ANY_TEXT,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(ANY_TEXT, inner, max_size=3),
    max_leaves=8,
)


def raw_view(tree):
    return html.unescape(re.search(r'<pre class="json-text">(.*)</pre>', tree, re.S)[1])


def tree_view(tree):
    return html.unescape(re.sub(r"<[^>]*>", "", tree.partition('<details class="json-raw">')[0]))


def test_a_tree_keeps_each_number_as_spelled_and_each_key_given_twice():
    assert tree_view(ui.json_tree('{"a": 1.10, "a": 1e400, "b": 12345678901234567890123}')) == (
        "a 1.10a 1e400b 12345678901234567890123"
    )


@pytest.mark.parametrize(
    "text",
    ['{"cut": "sho', "[" * 100_000, "[" * 40 + "]" * 40, json.dumps([0] * 5000), json.dumps("x" * 300_000)],
    ids=["broken", "endless", "deep", "wide", "long"],
)
def test_what_would_not_make_a_tree_is_shown_whole_as_text(text):
    tree = ui.json_tree(text, exact=True)
    assert (raw_view(tree), "json-tree" in tree) == (text, False)


@given(ANY_JSON)
def test_an_exact_tree_folds_nothing_hides_no_character_and_copies_the_same_value(value):
    tree = ui.json_tree(json.dumps(value, ensure_ascii=False), exact=True)
    assert json.loads(raw_view(tree)) == json.loads(json.dumps(value))
    assert tree.replace("\n", "").replace("\t", "").isprintable()
    assert "<details>" not in tree


@given(ANY_TEXT | ANY_JSON.map(lambda value: json.dumps(value, ensure_ascii=False)))
def test_no_text_becomes_markup_or_breaks_the_response(text):
    for shown in (ui.json_tree(text), ui.json_tree(text, exact=True), ui.visible(text)):
        assert b"\0" not in shown.encode()
        assert set(re.findall(r"</?([^\s>]*)", shown)) <= {"div", "span", "bdi", "details", "summary", "pre", "button"}


@pytest.mark.parametrize("character", "\u202e\u2066\u200b\u00a0\u00ad\u3164\ufe0f\U000e0041\0\ud800\r")
def test_an_invisible_character_shows_its_number(character):
    assert ui.visible(f"é{character}中") == f'é<span class="unseen">U+{ord(character):04X}</span>中'


def test_durations_and_costs_keep_the_digits_that_count():
    lengths = (None, 0.0002, 0.04, 0.9999, 2.14, 59.9, 240, timedelta(hours=22), timedelta(days=3))
    assert list(map(ui.duration, lengths)) == ["", "<1 ms", "40 ms", "1.0 s", "2.1 s", "1 min", "4 min", "22 h", "3 d"]
    assert list(map(ui.money, ("0.000712", "1234.5", "0", None))) == ["$0.00071", "$1,234.50", "$0.00", ""]
