import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loops.transcripts.answer_check import unsupported

ORDER = r"""{"id": "#W-48213", "total": 1234.5, "tax": 0.075, "fee_cents": 1999, "card": "visa_90817263", "kg": 41.666,
"at": "2031-03-27T15:45:00Z", "email": "ana@shop.example", "note": "line\nK7Q2ZP", "sizes": [140,155], "n": 8900000}"""


def marked(answer, *sources):
    return [answer[start:end] for start, end in unsupported(answer, iter(sources or [ORDER]))]


@pytest.mark.parametrize(
    "answer",
    [
        "Order W-48213 (w48213, or just 48213) came to $1,234.50, that is 1.234,50 € or about $1,235.",
        "Tax is 7.5%, the fee $19.99, and it weighs 41.67kg.",
        "It left on March 27th, 2031 (27/03/2031, 27.03.2031, 2031-03-27) at 3:45 PM, or 3:45pm.",
        "The card ending in 7263; we wrote to Ana@shop.example about K7Q2ZP.",
        "14. Sizes 140 and 155\n**15.** All 3 items, 8.9 million in all",
        "$1,234.50 less $19.99 leaves $1,214.51.",
        "Give me the order id (e.g., #W-00001).",
    ],
)
def test_another_spelling_is_not_marked(answer):
    assert marked(answer) == []


@pytest.mark.parametrize(
    ("answer", "spans"),
    [
        ("Order W-48231 came to $1,243.50.", ["W-48231", "1,243.50"]),
        ("Order W-4821, or X-48213.", ["W-4821", "X-48213"]),
        ("We refunded $5 to bob@shop.example.", ["5", "bob@shop.example"]),
        ("Booking K7Q2ZX leaves on 2031-03-28 at 3:50 PM.", ["K7Q2ZX", "2031-03-28", "3:50"]),
        ("$1,234.50 less $19.99 leaves $1,215.51.", ["1,215.51"]),
        ("退款金额为880元", ["880"]),
    ],
)
def test_an_invention_is_marked(answer, spans):
    assert marked(answer) == spans


def test_a_long_number_is_not_taken_for_list_numbering():
    assert marked("Your code is\n482130.") == ["482130"]


@settings(derandomize=True, deadline=None, database=None, max_examples=400)
@given(st.text("0123456789.,:-_@$ '\naKpm٣²", max_size=40))
def test_a_text_supports_itself(text):
    assert marked(text, text) == []
    assert all(0 <= start < end <= len(text) for start, end in unsupported(text, []))


@pytest.mark.parametrize(
    ("answer", "spans"),
    [
        ("Both come to $135.49, and the lamp costs $35.51 more.", []),
        ("Everything comes to $147.74.", []),
        ("It is 17 degrees warmer there.", []),
        ("Both come to $135.94, and it is 19 degrees warmer.", ["135.94", "19"]),
    ],
)
def test_a_sum_or_difference_of_returned_figures_is_not_marked(answer, spans):
    items = '{"items": [{"price": 85.5}, {"price": "49.99"}, {"price": 12.25}]}'
    assert marked(answer, items, "It is 89 in Rome.", '{"Oslo": 72}') == spans


def test_a_sum_proves_nothing_where_any_number_would_be_one():
    assert marked("That makes $251.", " ".join(map(str, range(100, 200)))) == ["251"]
