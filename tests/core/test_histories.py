from dataclasses import replace

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loops.core.histories import MOST_TURNS, Turn, compare, fingerprint


def history(text):
    """Turns with commas between. The model's begin with ">", and an id follows "#"."""
    turns = []
    for part in filter(None, map(str.strip, text.split(","))):
        words, _, message_id = part.removeprefix(">").partition("#")
        turns.append(Turn(not part.startswith(">"), words, message_id))
    return turns


def added(known, report, may_be_old=False):
    return [report[position] for position in compare(known, report, may_be_old=may_be_old).new]


@pytest.mark.parametrize(
    ("known", "report", "new"),
    [
        pytest.param("", "hi, >what?, refund", "hi, >what?, refund", id="a first report is kept whole"),
        pytest.param("hi, >what?, refund", "hi, >what?, refund", "", id="identical"),
        pytest.param("hi, >what?, refund", "hi , >what?, re fund", "", id="spaced otherwise"),
        pytest.param("hi, >what?, refund", "refund", "", id="trimmed to the last turn"),
        pytest.param("hi, >what?, refund", "hi, >what?", "", id="behind"),
        pytest.param("hi, >what?, refund", "refund, >asked, stop", ">asked, stop", id="trimmed and gone on"),
        pytest.param("10:00, >what?, refund", "10:01, >what?, refund", "", id="the time at the start"),
        pytest.param("a, >b, c, >d, e", "summary, e", "", id="a summary at the start"),
        pytest.param("hi, >what?, refund", "hi, >WHAT, refund", "", id="the model's words restyled"),
        pytest.param("hi, >looking, >what?, refund", ">what?, refund", "", id="narration left out"),
        pytest.param("hi, >sure?, yes", "hi, >sure?, yes, >cancel?, yes", ">cancel?, yes", id="the same word again"),
        pytest.param("hi, >sure?, yes", ">cancel?, yes", ">cancel?, yes", id="the same word to another question"),
        pytest.param("hi, >a?, yes, >b?, yes", "yes, >c?, yes", ">c?, yes", id="a window of equal words"),
        pytest.param("hi, no, yes", "no", "no", id="earlier words said again"),
        pytest.param("hi, >done", "hi, stop, >done", "stop, >done", id="a reply said again hides nothing"),
        pytest.param("hi, brief", "hi, stop, brief", "stop, brief", id="before a constant reminder"),
        pytest.param("hi, brief, ok, brief", "hi, ok, stop, brief", "stop, brief", id="before it once more"),
        pytest.param("hi, brief, ok, brief", "hi, ok, brief, >fine", ">fine", id="the reminder alone is not new"),
        pytest.param("a, b, c, d", "a, summary, d", "", id="a summary in the middle"),
        pytest.param("hi, refund", "hi, replace", "replace", id="the last turn edited"),
        pytest.param("hi", "a, >b, c, >d, e, >f", ">d, e, >f", id="no overlap"),
        pytest.param("g1, r1, g2, r2", "g1, g2", "", id="two sources with words of their own"),
        pytest.param("yes#1", "yes#2", "yes#2", id="equal words under a new id"),
        pytest.param("hi#1, yes#2", "hi#1, yes#3", "yes#3", id="ids decide where one is known"),
        pytest.param("10:00#1, yes#2", "10:01#1, yes#2", "", id="known ids"),
        pytest.param("refund#1", "stop#1", "stop#1", id="edited under its id"),
        pytest.param("hi#1, >what?, yes#2", "hi#7, >what?, yes#8", "", id="ids made up for each report"),
        pytest.param("hi, >what?, yes", "hi#1, >what?, yes#2", "", id="ids from one source only"),
    ],
)
def test_what_a_report_adds(known, report, new):
    assert added(history(known), history(report)) == history(new)


def test_an_old_report_may_hold_any_earlier_turn():
    comparison = compare(history("hi, no, yes"), history("no"), may_be_old=True)
    assert comparison == ([], 1)


def test_only_the_latest_turns_of_a_long_report_are_kept():
    report = [Turn(True, "again")] * 10_000
    kept = added([], report)
    assert (len(kept), added(kept, report)) == (MOST_TURNS, [])


TURNS = st.lists(st.builds(Turn, st.booleans(), st.sampled_from("abc")), max_size=8)


@settings(derandomize=True, max_examples=500)
@given(TURNS, TURNS)
def test_an_identical_report_brings_no_new_message(known, report):
    known = known + [replace(turn, brought_by=fingerprint(report)) for turn in added(known, report)]
    assert [turn for turn in added(known, report, may_be_old=True) if turn.is_customer] == []


@settings(derandomize=True, max_examples=500)
@given(TURNS, st.integers(0, 8), TURNS)
def test_words_that_were_never_said_before_are_always_heard(known, cut, between):
    report = [*known[cut:], *between, Turn(True, "Do not refund.")]
    assert added(known, report)[-1] == report[-1]


@settings(derandomize=True, max_examples=500)
@given(TURNS, st.builds(Turn, st.just(True), st.sampled_from("abc")))
def test_a_whole_history_that_goes_on_is_heard_even_in_the_same_words(known, turn):
    assert added(known, [*known, turn])[-1] == turn
