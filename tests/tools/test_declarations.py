import asyncio
import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from datetime import date, datetime
from decimal import Decimal
from enum import Enum
from typing import Annotated, Literal
from uuid import UUID

import pytest
from pydantic import AfterValidator, BaseModel, ConfigDict, Field, JsonValue, RootModel

from loops import Agent, Budget, Context, Model, Preview, read_tool, write_tool
from loops.core import jsontext
from loops.core.arguments import ArgumentError

MODEL = Model("m", base_url="http://127.0.0.1:9")


class Speed(Enum):
    SLOW = "slow"
    FAST = "fast"


class Line(BaseModel):
    model_config = ConfigDict(extra="allow")
    title: str
    price: Decimal = Decimal("1.50")


@dataclass
class Box:
    grams: int = 100


@write_tool
def ship(
    ctx: Context,
    lines: list[Line],
    cents: Annotated[int, AfterValidator(lambda n: n * 100)] = 1,
    amount: Annotated[Decimal, Field(ge=0.1, le=10)] = Decimal(1),
    ratio: float = 0.5,
    day: date | None = None,
    speed: Speed = Speed.SLOW,
    gift: bool = False,
    box: Box | None = None,
    tags: dict[str, int] | None = None,
    schema: Literal[1, 2] = 1,
) -> dict:
    """Ship some lines.

    Args:
        lines: What to ship.
    """
    return {"user": ctx.user}


def test_the_schema_comes_from_the_signature_and_the_docstring():
    schema = ship.spec.parameters
    assert (ship.spec.description, schema["required"]) == ("Ship some lines.", ["lines"])
    assert "ctx" not in schema["properties"]
    assert schema["properties"]["lines"]["description"] == "What to ship."
    assert schema["properties"]["amount"] == {"type": "number", "minimum": Decimal("0.1"), "maximum": 10, "default": 1}
    assert set(schema["$defs"]["Line"]["properties"]) == {"price", "title"}
    assert schema["additionalProperties"] is schema["$defs"]["Line"]["additionalProperties"] is False


def test_values_are_built_exactly_and_defaults_filled_in_at_every_depth():
    bound = ship.bind('{"lines": [{"title": "a"}], "cents": 2, "amount": 0.10, "day": "2030-01-02", "box": {}}')
    assert (bound.keywords["cents"], str(bound.keywords["amount"])) == (200, "0.10")
    assert (bound.keywords["day"], bound.keywords["speed"]) == (date(2030, 1, 2), Speed.SLOW)
    assert bound.final["lines"] == [{"title": "a", "price": Decimal("1.50")}]
    assert (bound.final["box"], bound.final["speed"], bound.final["ratio"]) == ({"grams": 100}, "slow", Decimal("0.5"))


def test_a_type_that_takes_only_floats_gets_one_unless_it_would_round():
    @read_tool
    def tax(amount: Decimal, rate: Literal[0.07, 0.19], notes: dict[str, JsonValue]) -> None: ...

    bound = tax.bind('{"amount": 0.19, "rate": 0.19, "notes": {"weights": [0.1]}}')
    assert bound.keywords == {"amount": Decimal("0.19"), "rate": 0.19, "notes": {"weights": [0.1]}}
    assert bound.final["rate"] == Decimal("0.19")
    for rate, note in [("0.19000000000000000001", "1"), ("0.19", "0.10000000000000000001"), ("0.19", "1e999")]:
        with pytest.raises(ArgumentError):
            tax.bind(f'{{"amount": 1, "rate": {rate}, "notes": {{"a": {note}}}}}')


def test_stored_arguments_are_not_transformed_twice():
    first = ship.bind('{"lines": [], "cents": 2}')
    assert ship.bind(jsontext.dumps(first.final)) == first


@pytest.mark.parametrize(
    ("extra", "problem"),
    [
        ('"amount": "1"', "amount: must be of type number"),
        ('"amount": true', "amount: must be of type number"),
        ('"amount": 10.000000000000000000000000000001', "amount: Input should be less than or equal to 10"),
        ('"cents": 1.0', "cents: must be of type integer"),
        ('"gift": 1', "gift: must be of type boolean"),
        ('"schema": true', "schema: must be"),
        ('"ratio": 1e999', "ratio: is too large"),
        ('"day": "1700006400"', "day: breaks the rule format"),
        ('"day": 1700006400', "day: must be of type string"),
        ('"speed": "FAST"', 'speed: must be one of ["slow", "fast"]'),
        ('"box": {"grams": 1, "free": 1}', "box.free: is not a field"),
        ('"tags": {"a": "1"}', "tags.a: must be of type integer"),
        ('"ctx": {"user": "root"}', "ctx: is not a field"),
    ],
)
def test_nothing_is_coerced_and_the_error_names_field_and_rule(extra, problem):
    with pytest.raises(ArgumentError) as error:
        ship.bind(f'{{"lines": [], {extra}}}')
    assert problem in str(error.value)


def test_a_model_that_allows_extra_fields_still_gets_none():
    with pytest.raises(ArgumentError, match=r"lines\.0\.free: is not a field"):
        ship.bind('{"lines": [{"title": "a", "free": true}]}')


def test_tools_stay_callable():
    @read_tool(timeout=2)
    async def double(n: int) -> int:
        return 2 * n

    with ThreadPoolExecutor() as pool:  # A browser test may have left Playwright's event loop on this thread.
        assert pool.submit(asyncio.run, double(2)).result() == 4
    assert ship(Context(user="demo"), []) == {"user": "demo"}


def test_the_fingerprint_ignores_wording_but_not_a_field_called_description():
    def fingerprint(annotation, doc="", **options):
        def tool(description: annotation): ...

        tool.__doc__ = doc
        return write_tool(**options)(tool).fingerprint

    assert fingerprint(str) == fingerprint(Annotated[str, Field(description="New words.")], "Reworded.")
    assert len({fingerprint(str), fingerprint(int), fingerprint(str, version="2")}) == 3


def typed(order_id: str): ...
def untyped(order_id): ...
def starred(*ids: str): ...
def opaque(thing: subprocess.Popen): ...
def größe(): ...


@pytest.mark.parametrize(
    ("declare", "problem"),
    [
        (lambda: read_tool(untyped), "'untyped': parameter 'order_id' has no type annotation"),
        (lambda: read_tool(starred), "'ids' must be one that can be passed by name"),
        (lambda: read_tool(opaque), "has no JSON form"),
        (lambda: write_tool(lambda: (yield)), "not yield it"),
        (lambda: read_tool(größe), "a name is 1 to 64 ASCII"),
        (lambda: read_tool(timeout=0)(typed), "timeout must be a number above 0"),
        (lambda: read_tool(retries=-1)(typed), "retries must be a whole number from 0 up"),
        (lambda: read_tool(subject="order_id")(typed), "subject"),
        (lambda: write_tool(retries=1)(typed), "retries"),
        (lambda: write_tool(subject="id")(typed), "the subject 'id' is not one of its arguments"),
        (lambda: write_tool(expires=float("nan"))(typed), "expires must be"),
        (lambda: write_tool(typed).preview(lambda order: None), "hook must take the tool's arguments"),
        (lambda: Budget(requests=-1), "requests must be"),
        (lambda: Budget(calls=True), "calls must be"),
        (lambda: Budget(seconds=0), "seconds must be"),
        (lambda: Preview("Refund", {"Paid": 3}), "must be a pair"),
        (lambda: Agent("a", model=MODEL, tools=[typed]), "'typed' needs @read_tool or @write_tool"),
        (lambda: Agent("a", model=MODEL, tools=[ship, ship]), "two tools are called 'ship'"),
        (lambda: Agent("a", model=MODEL, tools=ship), "tools must be a list"),
        (lambda: Agent("", model=MODEL, tools=[]), "its name must be"),
        (lambda: Agent("a", model="deepseek-flash", tools=[]), "model must be a Model"),
        (lambda: Agent("a", model=MODEL, tools=[], budget=Budget(cost=1)), "a cost budget needs prices"),
    ],
)
def test_nonsense_fails_when_it_is_declared(declare, problem):
    with pytest.raises((TypeError, ValueError), match=problem):
        declare()


def test_declaring_needs_no_django():
    check = "import sys, loops; assert 'django' not in sys.modules"
    assert subprocess.run([sys.executable, "-c", check]).returncode == 0


class Both(BaseModel):
    parts: list["Both | Either | Test"]
    op: Literal["both"]


class Either(BaseModel):
    parts: list["Both | Either | Test"]
    op: Literal["either"]


class Test(BaseModel):
    __test__ = False
    op: Literal["test"]
    value: int


def test_a_deep_recursive_union_is_judged_quickly_and_blames_the_branch_that_was_meant():
    @read_tool
    def find(rule: Both | Either | Test): ...

    rule = {"op": "test", "value": "1"}
    for _ in range(15):
        rule = {"parts": [rule], "op": "either"}
    with pytest.raises(ArgumentError, match=r"^rule(\.parts\.0){15}\.value: must be of type integer$"):
        find.bind(jsontext.dumps({"rule": rule}))


@pytest.mark.parametrize(
    ("annotation", "text"),
    [
        (datetime, '"20261225"'),
        (UUID | int, '"123"'),
        (Annotated[str, Field(pattern=r"^\p{L}+$")] | Decimal, '"9"'),
        (dict[int, str], '{"1": "a", "01": "b"}'),
        (Annotated[int, AfterValidator(lambda n: {}[n])], "1"),
    ],
)
def test_odd_types_coerce_nothing_either(annotation, text):
    def tool(value: annotation): ...

    with pytest.raises(ArgumentError):
        write_tool(tool).bind(f'{{"value": {text}}}')


def test_defaults_that_are_no_valid_input_stay_implied():
    @write_tool
    def tool(extra: RootModel[dict[str, int]], note: str = None, most: float = math.inf, count: int = 1): ...  # noqa: RUF013

    bound = tool.bind('{"extra": {"a": 1}}')
    assert (bound.final, bound.keywords["most"]) == ({"extra": {"a": 1}, "count": 1}, math.inf)
    assert "Infinity" not in jsontext.dumps(tool.spec.parameters)


Caller = Context


def test_the_model_can_never_fill_a_context():
    def aliased(caller: "Caller | None", n: int) -> "OnlyForTypeCheckers": ...  # noqa: F821

    def nested(callers: dict[str, list[Context]]): ...

    assert list(read_tool(aliased).spec.parameters["properties"]) == ["n"]
    with pytest.raises(TypeError, match="a Context cannot be among the arguments"):
        read_tool(nested)
