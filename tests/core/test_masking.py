import json
import re

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loops.core import jsontext
from loops.core.masking import DEFAULT, HIDDEN, Mask
from loops.core.shortening import title_of


def test_a_value_is_hidden_under_its_name_and_where_it_is_echoed():
    text = '{"payee": {"iban": "DE02 1203", "name": "Shop"}, "pin": 7, "amount": 1.10}'
    mask = DEFAULT.learn(["iban", "pin"], text)
    assert mask.json(text) == f'{{"payee": {{"iban": "{HIDDEN}", "name": "Shop"}}, "pin": "{HIDDEN}", "amount": 1.10}}'
    assert mask.text("Paid 7 to de02 1203.") == f"Paid 7 to {HIDDEN}."
    assert Mask.load(mask.dump()) == mask


def test_broken_arguments_are_masked_too():
    mask = Mask().learn(["iban"])
    assert "DE02" not in mask.json('{"iban": "DE02 12')
    twice = '{"iban": "first-one", "iban": "second-one"}'
    assert mask.learn((), twice).text("first-one second-one") == f"{HIDDEN} {HIDDEN}"


def test_text_with_nothing_to_hide_is_untouched():
    assert Mask().learn(["iban"]).json('{ "a":1e2 }') == '{ "a":1e2 }'


def test_a_short_value_is_hidden_only_as_a_word():
    assert Mask().learn(["cvc"], '{"cvc": 123}').text("123 of 91234") == f"{HIDDEN} of 91234"


@given(st.text(st.characters(exclude_characters="•"), min_size=6), st.text())
def test_no_spelling_of_a_value_survives(secret, around):
    mask = Mask().learn(["secret"], jsontext.dumps({"secret": secret}))
    assert secret not in mask.text(f"{around}•{secret}•")
    assert secret not in jsontext.loads(mask.json(jsontext.dumps([f"{around}•{secret}"])))[0]


@pytest.mark.parametrize("depth", [1, 2, 3])
def test_json_that_a_tool_returns_as_text_is_masked_too(depth):
    text = '{"iban": "DE02 1203", "pin": 7, "name": "first"}\n{"iban": "FR76 3000", "name": "second"}'
    for _ in range(depth):
        text = jsontext.dumps({"result": text})
    mask = Mask().learn(["iban", "pin"], text)
    assert not re.search("DE02|FR76|7", mask.json(text) + mask.text("It is de02 1203, or FR76 3000."))
    assert re.search("first.*second", mask.json(text))


def test_an_amount_stays_readable_though_a_secret_equals_it():
    arguments = '{"cvc": "250", "card": 41111111111, "amount": 250.0, "again": 41111111111}'
    mask = DEFAULT.learn(["cvc", "card"], arguments).for_write([jsontext.loads(arguments)], subject=None)
    assert jsontext.loads(mask.json(arguments)) == {"cvc": HIDDEN, "card": HIDDEN, "amount": 250, "again": HIDDEN}
    assert mask.text("Refund $250 to 41111111111") == f"Refund $250 to {HIDDEN}"
    assert Mask().learn(["cvc"], '{"cvc": 123}').text("$123.45 or $1,123") == "$123.45 or $1,123"


@given(st.sets(st.text("abİΣς", min_size=6, max_size=8), min_size=1, max_size=20), st.lists(st.integers(0, 19)))
def test_each_of_many_values_is_found_in_any_letter_case(values, picks):
    echoed = [sorted(values)[pick % len(values)].replace("a", "A") for pick in picks]
    assert Mask(frozenset("f"), frozenset(values)).text(", ".join(echoed)) == ", ".join([HIDDEN] * len(picks))


@given(st.integers(150, 205), st.sampled_from([" ", "\n", "\t", "  "]))
def test_a_title_shows_no_part_of_a_value_wherever_it_is_cut(before, gap):
    secret = gap.join(["4111", "5222", "6333", "7444"])
    mask = Mask().learn(["card"], json.dumps({"card": secret}))
    shown = mask.text(title_of(f"{'x' * (before % 7 + 1)} {'the my ' * (before // 7)}{secret} thanks"))
    assert "the my" in shown and not any(map(str.isdigit, shown))


@pytest.mark.parametrize("start", ['{"cvv": 123} ' + "x" * 168, "Hello," + " " * 778])
def test_a_title_that_masking_lengthens_or_blanks_shorten_shows_no_part_of_a_value(start):
    mask = Mask().learn(["card", "cvv"], '{"card": "4111 5222 6333 7444"}')
    shown = mask.text(title_of(f"{start} 4111 5222 6333 7444 thanks"))
    assert HIDDEN in shown and not any(map(str.isdigit, shown))


def test_a_result_that_looks_like_our_error_keeps_the_order_of_its_fields():
    result = {"pin": "42", "error": {"message": "m", "code": "X"}, "ok": False}
    shown = Mask().learn(["pin", "code"]).value(result)
    assert json.dumps(shown) == json.dumps(result | {"pin": HIDDEN})
