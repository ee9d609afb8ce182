from decimal import Decimal
from functools import partial

import pytest
from hypothesis import given
from hypothesis import strategies as st
from mcp import types

from loops import read_tool, write_tool
from loops.core import jsontext
from loops.core.arguments import ArgumentError, parse_arguments
from loops.mcp.tools import Remote, ServerWrite
from loops.tools.schema_signature import SchemaSignature, for_the_wire
from tests.support.provider import answer, call, propose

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
    return SchemaSignature(SCHEMA, ()).bind(parse_arguments(text))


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
        SchemaSignature(schema, ())


def test_a_hook_must_do_without_an_optional_argument():
    tool = ServerWrite(Remote(None, "pay", {}), "pay")
    tool.complete(types.Tool(name="pay", input_schema=SCHEMA))
    with pytest.raises(TypeError, match="needs a default for optional 'note'"):
        tool.approvals(lambda amount, count, note, **_: 1)
    tool.approvals(lambda amount, count, note=None, **_: 1)
    assert "approvals" in tool.hooks


def thing(*required, **fields):
    return {"type": "object", "properties": fields, "required": list(required)}


TEXT = {"type": "string"}
A, B = thing("a", a=TEXT), thing("b", b=TEXT)
DEFINED = {"$defs": {"A": A, "B": B}}
TO_A, TO_B = {"$ref": "#/$defs/A"}, {"$ref": "#/$defs/B"}
NOT_BOTH = [{"a": "1"}, {"a": "1", "b": 2}, {"a": "1", "b": "2", "c": "3"}]


@pytest.mark.parametrize(
    ("rules", "fits", "misfits"),
    [
        (thing(), [{}, {"any": [1]}], ["text"]),
        (thing() | {"additionalProperties": False}, [{}], [{"any": 1}]),
        ({"allOf": [A, B]}, [{"a": "1", "b": "2"}], NOT_BOTH),
        ({"allOf": [TO_A, {"allOf": [TO_B]}]}, [{"a": "1", "b": "2"}], NOT_BOTH),
        (TO_A | B, [{"a": "1", "b": "2"}], NOT_BOTH),
        ({"allOf": [TO_A]}, [{"a": "1"}], [{"a": "1", "b": "2"}]),
        ({"allOf": [A, B | {"maxProperties": 1}]}, [], [{"a": "1", "b": "2"}]),
        ({"allOf": [A, B | {"additionalProperties": TEXT}]}, [{"a": "1", "b": "2", "c": "3"}], NOT_BOTH[:2]),
        ({"allOf": [thing(n=A), thing(n=B)]}, [{"n": {"a": "1", "b": "2"}}], [{"n": each} for each in NOT_BOTH]),
        (thing(id=TEXT) | {"oneOf": [TO_A, B]}, [{"id": "1", "a": "1"}], [{"id": "1"}, {"a": "1", "b": "2"}]),
        ({"anyOf": [A, B]}, [{"a": "1"}, {"b": "2"}], [{"a": "1", "b": "2"}]),
        (A | {"if": thing(a={"const": "1"}), "then": B}, [{"a": "1", "b": "2"}, {"a": "2"}], NOT_BOTH),
        (TEXT | {"pattern": r"^\p{L}+$"}, ["Ærø"], ["4"]),
        (TEXT | {"pattern": r"^(?<y>\d{4})-\d\d$"}, ["2024-05"], ["24-05"]),
        (TEXT | {"pattern": r"^(?=.*\p{Lu})(?<c>.)\k<c>"}, ["ÆÆ"], ["ææ", "AB"]),
        (thing(a=TEXT) | {"patternProperties": {r"^\p{Lu}$": TEXT}}, [{"Æ": "1"}], [{"Æ": 1}, {"æ": "1"}]),
    ],
)
def test_a_schema_means_what_the_specification_says_and_takes_no_unlisted_field(rules, fits, misfits):
    declared = SchemaSignature(thing(it=rules) | DEFINED)
    for signature in (declared, SchemaSignature(declared.schema)):  # What is advertised means the same.
        assert [signature.bind({"it": value}).final["it"] for value in fits] == fits
        for value in misfits:
            with pytest.raises(ArgumentError):
                signature.bind({"it": value})


def test_arguments_may_be_listed_in_several_parts():
    signature = SchemaSignature({"allOf": [TO_A, B]} | DEFINED, ["a"])
    assert (list(signature.schema["properties"]), signature.bind({"b": "2"}).final) == (["b"], {"b": "2"})
    assert signature.complete({"a": "1", "b": "2"}) == {"a": "1", "b": "2"}


def test_an_argument_that_another_refers_to_can_be_supplied():
    signature = SchemaSignature(thing(owner=TEXT, heir={"$ref": "#/properties/owner", "default": "nobody"}), ["owner"])
    assert signature.bind({}).final == {"heir": "nobody"}
    for misfit, problem in [({"heir": 1}, "heir: must be of type string"), ({"owner": "me"}, "owner: is not a field")]:
        with pytest.raises(ArgumentError, match=problem):
            signature.bind(misfit)


def test_a_list_of_chat_completions_tools_is_ported_in_a_loop(engine):
    def pay(ledger, amount, count, **others):
        ledger.append(amount + 0.5 * count)  # Code that was written for floats.
        return ledger

    listed, functions = [{"name": "pay", "description": "Pay.", "parameters": SCHEMA}], {"pay": partial(pay, [])}
    engine.serve(
        *(
            write_tool(name=t["name"], description=t["description"], schema=t["parameters"])(functions[t["name"]])
            for t in listed
        )
    )
    task = engine.run(propose(call("pay", '{"amount": "1"}'), call("pay", '{"amount": 19.99}')), answer("Paid."))
    assert engine.approve(task.operations.get()).arguments == '{"amount": 19.99, "count": 1}'
    assert [c["code"] or c["result"]["data"] for c in engine.calls(task)] == ["INVALID_ARGUMENTS", [Decimal("20.49")]]
    offered = engine.provider.requests[0]["tools"][0]["function"]
    assert (offered["name"], offered["description"]) == ("pay", "Pay.")


def test_a_function_behind_a_schema_gets_the_context_and_the_model_cannot_give_it(engine):
    engine.serve(read_tool(name="who", schema=A)(lambda ctx, **arguments: [ctx.user, arguments]))
    task = engine.run(propose(call("who", {"a": "1"}), call("who", {"a": "1", "ctx": "me"})), answer("You."))
    assert [c["code"] or c["result"]["data"] for c in engine.calls(task)] == [
        ["operator", {"a": "1"}],
        "INVALID_ARGUMENTS",
    ]


@pytest.mark.parametrize(
    ("schema", "function", "problem"),
    [
        (A, lambda b: 1, "its function must take the tool's arguments"),
        (thing(a=TEXT), lambda a: 1, "its function needs a default for optional 'a'"),
        (thing(ctx=TEXT), lambda ctx: 1, "both an argument and the Context"),
        ({"type": "function", "function": {}}, lambda: 1, "must be that of an object"),
        (thing(a={"pattern": "("}), lambda a="": 1, "not valid JSON Schema"),
        ({"allOf": [{"$ref": "#"}]}, lambda: 1, "a part of itself"),
    ],
)
def test_a_function_and_schema_that_do_not_go_together_fail_when_declared(schema, function, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        read_tool(name="t", schema=schema)(function)
