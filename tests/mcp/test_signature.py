from decimal import Decimal

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import types

from loops.core import jsontext
from loops.core.arguments import ArgumentError, parse_arguments
from loops.mcp.signature import ServerSignature, for_the_wire
from loops.mcp.tools import Remote, ServerWrite

SCHEMA = {
    "$schema": "http://json-schema.org/draft-07/schema#",
    "type": "object",
    "properties": {
        "amount": {"type": "number", "multipleOf": 0.01, "maximum": 99.99},
        "count": {"type": "integer", "default": 1},
        "note": {"type": "string", "default": None},
        "to": {"$ref": "#/definitions/Place"},
        "pair": {"type": "array", "items": [{"type": "string"}, {"type": "integer"}]},
        "labels": {"type": "object", "properties": {}, "additionalProperties": {"type": "string"}},
    },
    "definitions": {"Place": {"type": "object", "properties": {"city": {"type": "string", "pattern": "^[A-Z]"}}}},
    "dependencies": {"note": ["to"]},
    "required": ["amount"],
}


def bind(text):
    return ServerSignature(SCHEMA, ()).bind(parse_arguments(text))


def test_defaults_that_fit_are_filled_in_and_numbers_stay_exact():
    final = bind('{"amount": 99.99, "labels": {"any": "text"}}').final
    assert final == {"amount": Decimal("99.99"), "labels": {"any": "text"}, "count": 1}


@pytest.mark.parametrize(
    ("more", "field"),
    [
        ('"count": true', "count"),
        ('"count": 1.5', "count"),
        ('"count": 9007199254740993', "count"),
        ('"extra": 1', "extra"),
        ('"to": {"city": "oslo"}', "to.city"),
        ('"to": {"city": "Oslo", "extra": 1}', "to.extra"),
        ('"pair": ["a", "b"]', "pair.1"),
        ('"labels": {"any": 1}', "labels.any"),
        ('"note": "needs a place"', ""),
    ],
)
def test_a_refusal_names_the_field(more, field):
    with pytest.raises(ArgumentError) as raised:
        bind(f'{{"amount": 1, {more}}}')
    assert [name for name, _ in raised.value.problems] == [field]


@given(st.decimals(allow_nan=False, allow_infinity=False) | st.integers() | st.decimals(-(10**9), 10**9, places=2))
def test_a_number_is_refused_or_written_to_the_wire_unchanged(number):
    try:
        request = types.CallToolRequestParams(name="pay", arguments=for_the_wire({"n": [number]}))
    except ArgumentError:
        assert len(Decimal(number).as_tuple().digits) > 15 or abs(Decimal(number).adjusted()) > 300
    else:
        assert jsontext.loads(request.model_dump_json())["arguments"] == {"n": [number]}


@pytest.mark.parametrize("schema", [{"type": "object", "properties": {"a": {"type": "money"}}}, {"$ref": "#/$defs/A"}])
def test_an_unusable_schema_is_refused(schema):
    with pytest.raises(ValueError, match="its schema"):
        ServerSignature(schema, ())


def test_a_hook_must_do_without_an_optional_argument():
    tool = ServerWrite(Remote(None, types.Tool(name="pay", input_schema=SCHEMA), {}), "pay")
    with pytest.raises(TypeError, match="needs a default for optional 'note'"):
        tool.approvals(lambda amount, count, note, **_: 1)
    tool.approvals(lambda amount, count, note=None, **_: 1)
    assert "approvals" in tool.hooks
