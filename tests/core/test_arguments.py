import decimal
import json
from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loops.core import jsontext
from loops.core.arguments import ArgumentError, parse_arguments
from loops.core.sameness import same_arguments

numbers = st.integers() | st.decimals(allow_nan=False, allow_infinity=False, places=30)
values = st.recursive(
    st.none() | st.booleans() | numbers | st.text(),
    lambda inner: st.lists(inner, max_size=3) | st.dictionaries(st.text(), inner, max_size=3),
    max_leaves=8,
)
objects = st.dictionaries(st.text(), values, max_size=4)
FORBIDDEN = [
    '{"k": 1, "k": 1}',
    '{"k": 1, "\\u006b": 2}',
    "NaN",
    "Infinity",
    "-Infinity",
    '"\\ud800"',
    '"a\udfff"',
    '{"\\udc00": 1}',
    "1e4097",
    "1e-4097",
    "0e5000",
    "1e99999999999999999999999",
    "1" * 5000,
    "[" * 32 + "]" * 32,
    "[" * 100_000,
    "01",
    "+1",
    "'a'",
    "[1,]",
]


@given(objects)
def test_a_valid_object_is_read_exactly(value):
    assert parse_arguments(jsontext.dumps(value)) == value


@given(st.text() | st.text('{}[]",:\\u0123456789deE.-+ aNnIity'))
def test_any_text_gives_an_object_or_an_argument_error(text):
    try:
        assert isinstance(parse_arguments(text), dict)
    except ArgumentError as error:
        assert error.problems


@given(st.sampled_from(FORBIDDEN), st.lists(st.sampled_from(["[%s]", '{"a": %s}', "[0, %s]"]), max_size=6), objects)
def test_what_is_forbidden_is_refused_at_any_depth(forbidden, wrappers, sibling):
    for wrapper in wrappers:
        forbidden = wrapper % forbidden
    with pytest.raises(ArgumentError):
        parse_arguments(f'{{"fine": {jsontext.dumps(sibling)}, "bad": {forbidden}}}')


@given(values.filter(lambda value: not isinstance(value, dict)))
def test_only_an_object_will_do(value):
    with pytest.raises(ArgumentError, match="one JSON object"):
        parse_arguments(jsontext.dumps(value))


@pytest.mark.parametrize("text", ["", "{} {}", "\ufeff{}", '```json\n{"a": 1}\n```'])
def test_nothing_is_repaired(text):
    with pytest.raises(ArgumentError, match="not valid JSON"):
        parse_arguments(text)


def test_the_limits_themselves_are_allowed():
    deep = "[" * 31 + "]" * 31
    parsed = parse_arguments(f'{{"deep": {deep}, "big": 1e4096, "small": 1e-4096, "pair": "\\ud83d\\ude00"}}')
    assert parsed == {"deep": json.loads(deep), "big": Decimal("1e4096"), "small": Decimal("1e-4096"), "pair": "😀"}


def test_the_decimal_context_changes_nothing():
    with decimal.localcontext(prec=2, traps=[]):
        assert str(parse_arguments('{"a": 1.23456789}')["a"]) == "1.23456789"
        with pytest.raises(ArgumentError):
            parse_arguments('{"a": 1e99999999999999999999999}')


@pytest.mark.parametrize(
    "bad", ["NaN", "-Infinity", "1e5000", "9" * 5000, '"\\ud800"', '1, "b": 2'], ids=lambda t: t[:9]
)
def test_the_error_names_the_field(bad):
    with pytest.raises(ArgumentError, match=r"^a\.0\.b: "):
        parse_arguments(f'{{"a": [{{"b": {bad}}}]}}')


@pytest.mark.parametrize(
    ("first", "second", "is_same"),
    [
        ('{"a": 10, "b": 1}', '{"b":1.0,"a":1e1}', True),
        ("", "{}", True),
        ('{"cut', '{"cut', True),
        ('{"cut', "{}", False),
        ('{"a": 1}', '{"a": true}', False),
        ('{"a": 1}', '{"a": "1"}', False),
        ('{"a": null}', "{}", False),
        ('{"a": 0.1}', '{"a": 0.10000000000000001}', False),
    ],
)
def test_which_texts_hold_the_same_arguments(first, second, is_same):
    assert same_arguments(first, second) == same_arguments(second, first) == is_same
