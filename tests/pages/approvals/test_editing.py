import json
import re
from decimal import Decimal
from typing import Annotated, Any, Literal

import pytest
from django.template.loader import render_to_string
from hypothesis import given
from hypothesis import strategies as st
from pydantic import BaseModel, Field

from console.pages.approvals.editing import EditForm
from loops import write_tool
from loops.actions.errors import Invalid
from loops.core import jsontext
from loops.core.masking import HIDDEN, Mask
from tests.support.forms import submitted


class Address(BaseModel):
    street: str
    floor: int | None = None


class Chain(BaseModel):
    name: str
    rest: "Chain | None" = None


@write_tool(subject="order_id")
def ship(
    order_id: str,
    amount: Decimal,
    count: int,
    body: Annotated[str, Field(max_length=2000)],
    note: str | None,
    urgent: bool,
    speed: Literal["slow", "fast", "a\r\nb"] | None,
    to: Address,
    back: Address | None,
    extra: Any,
    chain: Chain | None = None,
    copies: int = 1,
    stops: list[Address | None] | None = None,
    notes: list[list[str]] | None = None,
) -> None:
    """Ship an order."""


GIVEN = {
    "order_id": "A1",
    "amount": Decimal("49.00"),
    "count": 2,
    "body": "\nDear Kim,\r\nsorry.",
    "note": None,
    "urgent": False,
    "speed": "slow",
    "to": {"street": "High Street", "floor": 3},
    "back": None,
    "extra": [{"card": "4111-1111"}],
    "chain": None,
    "copies": 4,
}


def form_for(arguments=GIVEN, sensitive=()):
    text = jsontext.dumps(arguments)
    return EditForm(ship.signature.schema, text, ship.subject, Mask().learn(sensitive, text))


def html_of(form):
    return "<form>" + render_to_string("approvals/fields.html", {"fields": form.fields}) + "</form>"


def edited(typed, arguments=GIVEN, sensitive=()):
    form = form_for(arguments, sensitive)
    form.take(submitted(html_of(form)) | {f"arg.{name}": text for name, text in typed.items()})
    return form


def errors_of(form):
    with pytest.raises(Invalid):
        form.arguments()
    return {field.name: field.error for field in form.walk() if field.error}


texts = st.text(st.sampled_from("\r\n\t\x00 \"'<&\\\u202e\u2028\x85•") | st.characters(codec="utf-8"), max_size=12)
decimals = st.decimals(allow_nan=False, allow_infinity=False) | st.sampled_from([Decimal("1E+3"), Decimal("0.10")])
anything = st.recursive(
    st.none() | st.booleans() | st.integers() | decimals | texts,
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(texts, inner, max_size=3),
    max_leaves=5,
)
addresses = st.fixed_dictionaries({"street": texts}, optional={"floor": st.none() | st.integers()})
shipments = st.fixed_dictionaries(
    {
        "order_id": texts,
        "amount": decimals,
        "count": st.integers(),
        "body": texts,
        "note": st.none() | texts,
        "urgent": st.booleans(),
        "speed": st.sampled_from(["slow", "fast", "a\r\nb", None]),
        "to": addresses,
        "back": st.none() | addresses,
        "extra": anything,
        "stops": st.none() | st.lists(st.none() | addresses, max_size=2),
        "notes": st.lists(st.lists(texts, max_size=2), max_size=2),
    }
)


@given(shipments, st.sets(st.sampled_from([*GIVEN, "street"]), max_size=3))
def test_untouched_arguments_come_back_exactly(arguments, sensitive):
    stored = jsontext.dumps(jsontext.loads(jsontext.dumps(arguments)))
    form = edited({}, arguments, sensitive)
    assert not form.touched
    assert form.arguments() == stored


@given(shipments)
def test_changing_one_field_changes_no_other(arguments):
    expected = jsontext.loads(jsontext.dumps(arguments)) | {"count": 7}
    assert edited({"count": "7"}, arguments).arguments() == jsontext.dumps(expected)


@pytest.mark.parametrize(
    ("typed", "changed"),
    [
        ({"amount": " 0.10 "}, {"amount": Decimal("0.10")}),
        ({"amount": "12345678901234567890.123456789012"}, {"amount": Decimal("12345678901234567890.123456789012")}),
        ({"body": "Hello\r\nKim"}, {"body": "Hello\r\nKim"}),
        ({"note": " as\r\ntyped "}, {"note": " as\ntyped "}),
        ({"urgent": "true", "speed": ""}, {"urgent": True, "speed": None}),
        ({"to.floor": ""}, {"to": {"street": "High Street", "floor": None}}),
        ({"to.street": ""}, {"to": {"street": "", "floor": 3}}),
        ({"back.street": "Low Road"}, {"back": {"street": "Low Road"}}),
        ({"extra": '{"a": 1.10}'}, {"extra": {"a": Decimal("1.10")}}),
        ({"chain.name": "a", "chain.rest": '{"name": "b"}'}, {"chain": {"name": "a", "rest": {"name": "b"}}}),
        ({"order_id": "B2"}, {}),
    ],
)
def test_what_is_typed_is_what_is_sent(typed, changed):
    assert edited(typed).arguments() == jsontext.dumps(GIVEN | changed)


def test_an_emptied_field_goes_back_to_its_default():
    assert ship.bind(edited({"copies": ""}).arguments()).final["copies"] == 1


def test_an_optional_object_can_be_taken_out():
    assert json.loads(edited({"back": "none"}, GIVEN | {"back": {"street": "x"}}).arguments())["back"] is None


@pytest.mark.parametrize(
    "typed", ["1,250", "12,50", "1 250", "$12", "12€", "1e3", "1_000", "١٢", "１２", "−5", "NaN", "012", "1.2.3", "(5)"]
)
def test_a_number_is_never_guessed(typed):
    form = edited({"amount": typed})
    assert "like 1250.50" in errors_of(form)["arg.amount"]
    assert submitted(html_of(form))["arg.amount"] == typed


@pytest.mark.parametrize(
    ("typed", "meanings"),
    [
        ("1.000", ["1", "1000"]),
        ("-25.100", ["-25.1", "-25100"]),
        ("1.125", ["1.1250", "1125"]),
        ("1,250", ["1.25", "1250"]),
        ("1.000,50", ["1000.50"]),
    ],
)
def test_a_number_that_may_mean_two_things_is_asked_about_and_each_answer_is_taken(typed, meanings):
    assert f"Do you mean {' or '.join(meanings)}?" in errors_of(edited({"amount": typed}))["arg.amount"]
    for meaning in (*meanings, "0.125", "1250.500"):
        assert jsontext.loads(edited({"amount": meaning}).arguments())["amount"] == Decimal(meaning)


@pytest.mark.parametrize("declared", [{"type": "string"}, {"type": ["number", "string"]}])
def test_an_amount_that_is_given_as_a_string_is_asked_about_too(declared):
    def form_with(typed):
        form = EditForm({"properties": {"amount": declared}}, '{"amount": "20.00"}', None, Mask())
        form.take({"arg.amount": typed})
        return form

    assert "Do you mean 1 or 1000?" in errors_of(form_with("1.000"))["arg.amount"]
    assert str(jsontext.loads(form_with("1000").arguments())["amount"]) == "1000"


@pytest.mark.parametrize(
    ("typed", "message", "marked"),
    [
        ({"body": "Hi"}, "No.", ["arg.body"]),
        ({"body": "Hi", "amount": "7"}, "Only 5 is left.", ["arg.amount"]),
        ({"body": "Hi", "amount": "7"}, "The body is too short.", ["arg.body"]),
        ({"count": "3", "amount": "7"}, "No.", []),
    ],
)
def test_a_hooks_refusal_goes_to_the_field_that_it_must_be_about(typed, message, marked):
    form = edited(typed)
    form.mark_refusal(message)
    assert [field.name for _, field in form.errors] == marked


def test_every_error_is_by_its_field():
    errors = errors_of(edited({"amount": "", "to.floor": "1.000", "extra": "[1,\n x]", "chain.rest": '{"a":1,"a":2}'}))
    assert errors.keys() == {"arg.amount", "arg.to.floor", "arg.extra", "arg.chain.rest"}
    assert "required" in errors["arg.amount"]
    assert "whole number" in errors["arg.to.floor"]
    assert "line 2, column 2" in errors["arg.extra"]
    assert "twice" in errors["arg.chain.rest"]


def test_the_validators_problems_go_to_the_nearest_field():
    form = form_for()
    form.arguments()
    assert form.place([("to.floor", "Input should be less than 9"), ("extra.0.card", "is required")])
    assert not form.place([("", "must be one JSON object")])
    assert {field.name: field.error for field in form.walk() if field.error} == {
        "arg.to.floor": "This must be less than 9.",
        "arg.extra": "Row 1 › Card: This is required.",
    }


def test_a_hidden_value_is_in_no_control_and_is_never_saved_as_dots():
    sensitive = ["card", "to", "amount"]
    assert not re.search("4111|High Street|49.00", html_of(form_for(sensitive=sensitive)))
    assert "reveal" in errors_of(edited({"to.street": f"{HIDDEN} 2"}, sensitive=sensitive))["arg.to.street"]
    assert json.loads(edited({"amount": "5"}, sensitive=sensitive).arguments())["amount"] == 5
