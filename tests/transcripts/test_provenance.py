"""Where a write's values came from."""

import random
from decimal import Decimal

import pytest

from loops.core import jsontext
from loops.transcripts.provenance import MOST_VALUES, Origin, Passage, Source, marks


def said(text):
    return Source(Origin.CUSTOMER, Passage(text))


def result(data, asked="{}", **options):
    return Source(Origin.RESULT, Passage(jsontext.dumps(data)), Passage(asked), **options)


def origins(arguments, *sources, amount=None, currency=""):
    return [mark.origin for mark in marks(arguments, sources, amount, currency)]


@pytest.mark.parametrize(
    ("name", "value", "words", "is_found"),
    [
        ("amount", Decimal("9.50"), "Bitte 9,50 EUR erstatten.", True),
        ("amount", Decimal("950.00"), "Bitte 9,50 EUR erstatten.", False),
        ("amount", "1250.00", "It was 1 250,00 €", True),
        ("amount", 1250, "It was $1,250.", True),
        ("amount", 150, "I only want $15 back", False),
        ("amount", 150, "It was 1 150,00 €", False),
        ("amount", 150, "It was $1500", False),
        ("amount", Decimal("1.50"), "Bitte 1.500 € erstatten.", False),
        ("amount", 1500, "Bitte 1.500 € erstatten.", True),
        ("amount", 15, "I had 15% off a 15ml jar 15 days ago, on May 15", False),
        ("amount", 5, "4. Economy\n5. No insurance, and 5 bags", False),
        ("amount", 5, "Make it 5.", True),
        ("amount", 20, "Just refund 20 please", True),
        ("amount_cents", 150, "I want $150 back", False),
        ("boxes", 40, "Send 40 items", True),
        ("amount", 50, "It cost 49.99", False),
        ("amount", 1002, "Order A-1002", False),
        ("amount", 5, "It came on 2026-05-05 at 05:05", False),
        ("amount_cents", 950, "Bitte 9,50 EUR erstatten.", True),
        ("order_id", "A-1002", "order a1002, please", True),
        ("order_id", "#W4680753", "It is W4680753.", True),
        ("order_id", "A-100", "Order A-1002", False),
        ("order_id", "A-1002", "Order A-1002-B", False),
        ("order_id", 1002, "It cost 1002.50", False),
        ("booking_id", "QWERTZ", "Booking QWERTY", False),
        ("iban", "DE89370400440532013000", "DE89 3704 0044 0532 0130 00", True),
        ("phone", "+1 (555) 010-2030", "Ring +15550102030", True),
        ("to", "Bob@example.com", "Write to bob@example.com.", True),
        ("to", "bob@example.com", "Write to jim.bob@example.com", False),
        ("to", "bob@example.com", "Write to bob@example.com.au", False),
        ("to", "bob@exam-ple.com", "Write to bob@example.com", False),
        ("to", "b\N{CYRILLIC SMALL LETTER O}b@example.com", "Write to bob@example.com", False),
        ("link", "https://example.com/a", "See https://example.com/a/b", False),
        ("address", "5 Müllerstraße, Berlin", "In Berlin, at 5 MÜLLERSTRASSE", True),
        ("address1", "17 Lakeview Drive", "517 Lakeview Drive", False),
        ("street", "улица Мира 5", "улица Ленина 5", False),
    ],
)
def test_a_value_is_found_in_any_spelling_and_never_as_a_part_of_another(name, value, words, is_found):
    assert origins({name: value}, said(words)) == [Origin.CUSTOMER if is_found else Origin.NOWHERE]


def test_dates_counts_choices_and_plain_words_get_no_mark():
    arguments = {"day": "2026-05-20", "boxes": 2, "speed": "fast", "gift": True, "note": "On the 2nd.", "id": ""}
    assert origins(arguments) == []


def test_the_values_inside_a_text_are_marked_one_by_one():
    body = "We sent $150 for ORD-4471. Ask help@example.com, or see https://example.com/pay."
    found = marks({"body": body}, [said("$15 for ORD-4471, says help@example.com")])
    assert {mark.value.text: mark.origin for mark in found} == {
        "150": Origin.NOWHERE,
        "ORD-4471": Origin.CUSTOMER,
        "help@example.com": Origin.CUSTOMER,
        "https://example.com/pay": Origin.NOWHERE,
    }


def test_a_tool_that_repeats_what_it_was_asked_does_not_vouch_for_it():
    order, asked = {"order_id": "A-9"}, '{"order_id": "A-9"}'
    assert origins(order, result(order)) == [Origin.RESULT]
    assert origins(order, result(order, asked)) == [Origin.REPEATED]
    assert origins(order, said("It is A-9."), result(order, asked)) == [Origin.CONFIRMED]
    assert origins(order, result({"message": "There is no A-9."}, asked, is_error=True)) == [Origin.NOWHERE]


def test_an_amount_names_its_field_and_may_be_in_cents_or_a_sum():
    order = result({"id": 77, "weight": Decimal("1.250"), "total_cents": 4990, "postage": Decimal("4.95")})
    (mark,) = marks({"amount": Decimal("49.90")}, [order])
    assert (mark.origin, mark.field) == (Origin.RESULT, "total_cents")
    assert origins({"amount": 77}, order) == origins({"amount": 1250}, order) == [Origin.NOWHERE]
    assert origins({"amount": 495}, order, amount=Decimal("4.95")) == [Origin.RESULT]
    assert origins({"amount": Decimal("54.85")}, said("49.90, and 4.95 for postage")) == [Origin.SUM]


def test_an_amount_equals_only_money_in_the_same_unit():
    flight = result({"seats": {"economy": 14}, "prices": {"economy": 90}, "gate": 31, "fee_cents": 4990})
    assert origins({"amount": 90}, flight) == [Origin.RESULT]
    for wrong in (14, 31, 4990):
        assert origins({"amount": wrong}, flight, amount=Decimal(wrong)) == [Origin.NOWHERE]
    assert origins({"amount": 31}, result({"betrag": 31})) == [Origin.RESULT]


def test_an_amount_in_another_currency_is_told_apart():
    def origin(source, currency):
        return origins({"amount": 150}, source, amount=Decimal(150), currency=currency)[0]

    for source in (said("150 € bitte"), said("EUR 150"), result({"total": 150, "currency": "eur"})):
        assert (origin(source, "USD"), origin(source, "EUR")) == (Origin.OTHER_CURRENCY, source.origin)
    assert origin(said("$150"), "CAD") == origin(said("150"), "USD") == origin(said("£150"), "") == Origin.CUSTOMER
    assert origins({"body": "We sent £150."}, said("I paid $150.")) == [Origin.OTHER_CURRENCY]


@pytest.mark.parametrize(
    ("arguments", "asked", "message"),
    [
        ({"order_id": "A-9"}, '{"file": "order-A-9.json"}', "There is no order A-9."),
        ({"amount": 150}, '{"amount": 15000}', "$150.00 is too much."),
        ({"amount": 150}, '{"query": "150 days"}', "Nothing costs $150."),
    ],
)
def test_an_error_that_rewords_what_was_asked_is_no_source(arguments, asked, message):
    assert origins(arguments, result({"message": message}, asked, is_error=True)) == [Origin.NOWHERE]
    assert origins(arguments, result({"message": message}, is_error=True)) == [Origin.RESULT]


def test_the_assistants_words_vouch_for_nothing():
    offer = Source(Origin.ASSISTANT, Passage("Would you take $15 now and $20 later, or $54.85?"))
    assert origins({"amount": 15}, offer) == [Origin.ASSISTANT]
    assert origins({"amount": 35}, offer) == [Origin.NOWHERE]
    assert origins({"amount": Decimal("54.85")}, said("49.90, and 4.95 for postage"), offer) == [Origin.SUM]


def test_the_rest_of_a_split_payment_is_a_difference():
    sources = result({"gift_card_balance": 128}), result({"prices": [190, 185]})
    for rest, origin in ((247, Origin.SUM), (248, Origin.NOWHERE)):
        assert origins({"pay": [{"amount": 128}, {"amount": rest}]}, *sources) == [Origin.RESULT, origin]


def test_what_is_not_looked_for_says_so():
    assert origins({"iban": "••••••"}, said("It is ••••••")) == [Origin.HIDDEN]
    assert origins({"ids": ["A1"] * (MOST_VALUES + 1)})[-2:] == [Origin.NOWHERE, Origin.UNCHECKED]


def test_any_text_can_be_a_value_or_a_source_and_an_id_is_found_in_itself():
    rng = random.Random(0)
    pieces = [*"aZß19 .,-_@#+()[]{}\\\"'$€\n\x00²٣İ", "http://", "1e999999", "••••••", "\\u0041"]
    for _ in range(500):
        text = "".join(rng.choices(pieces, k=rng.randint(0, 8)))
        numbers = [Decimal("1E+999999"), Decimal("1E-999999"), 10**40]
        marks({"id": text, "amount": [text, *numbers], "address": text, text: text}, [said(text), result([text])])
        code = f"{rng.choice('AB')}{rng.choice(['', '-', '_', '.'])}{rng.randrange(10**6)}"
        assert origins({"id": code}, result({"note": text, "ids": [code]})) == [Origin.RESULT]
