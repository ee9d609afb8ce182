from hypothesis import given
from hypothesis import strategies as st

from loops.core import jsontext
from loops.core.masking import HIDDEN, Mask


def test_a_value_is_hidden_under_its_name_and_where_it_is_echoed():
    text = '{"payee": {"iban": "DE02 1203", "name": "Shop"}, "pin": 7, "amount": 1.10}'
    mask = Mask().learn(["iban", "pin"], text)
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
