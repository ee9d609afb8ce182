import copy
from datetime import date
from typing import Annotated, Any, Literal
from uuid import UUID

import pytest
from pydantic import BaseModel, Field, create_model

from loops.core.completion import ToolSpec
from loops.providers import Model
from loops.providers.strict import narrow


class Card(BaseModel):
    kind: Literal["card"]
    maxLength: Annotated[str, Field(max_length=4, pattern="^[0-9]+$")]


class Cash(BaseModel):
    kind: Literal["cash"]


class Tree(BaseModel):
    children: list["Tree"]


class Empty(BaseModel):
    pass


def spec(**fields):
    return ToolSpec("pay", "", create_model("Arguments", **fields).model_json_schema())


def closed(**properties):
    return {"type": "object", "properties": properties, "required": list(properties), "additionalProperties": False}


def test_a_schema_is_inlined_closed_and_stripped_of_unsupported_bounds():
    method = Annotated[Card | Cash, Field(discriminator="kind")]
    tool = spec(
        method=(method | None, ...),
        ids=(Annotated[list[UUID], Field(min_length=1)], ...),
        day=(date, ...),
        times=(Annotated[int, Field(ge=1, description="How often.")], 3),
    )
    before = copy.deepcopy(tool.parameters)
    card = closed(kind={"type": "string", "enum": ["card"]}, maxLength={"type": "string", "pattern": "^[0-9]+$"})
    assert narrow(tool) == closed(
        method={"anyOf": [card, closed(kind={"type": "string", "enum": ["cash"]}), {"type": "null"}]},
        ids={"type": "array", "items": {"type": "string", "format": "uuid"}},
        day={"type": "string", "description": "Format: date."},
        times={"type": "integer", "minimum": 1, "description": "How often. Default: 3."},
    )
    assert tool.parameters == before


def test_a_tool_without_parameters():
    assert narrow(spec()) == closed()


@pytest.mark.parametrize(
    "annotation, words",
    [
        (list[dict[str, int]], r"value\[\]: .* a map"),
        (dict, "value: .* a map"),
        (Any, "value: .* without a type"),
        (list, r"value\[\]: .* without a type"),
        (tuple[int, str], "value: .* a tuple"),
        (Tree, r"value\.children\[\]: .* contains itself"),
        (Empty, "value: .* without fields"),
    ],
)
def test_what_cannot_be_expressed_is_refused_with_its_path(annotation, words):
    tools = [spec(value=(annotation, ...))]
    Model("m").check_tools(tools)
    with pytest.raises(ValueError, match=f"Tool pay, at {words}"):
        Model("m", strict=True).check_tools(tools)


def test_a_reference_to_another_document_is_refused():
    with pytest.raises(ValueError, match=r"at a: .* the reference other\.json"):
        narrow(ToolSpec("pay", "", closed(a={"$ref": "other.json"})))


TEXT = {"type": "string"}
OPTIONAL = {"anyOf": [TEXT, {"type": "null"}]}


def tools_of(*schemas):
    return [ToolSpec(f"t{number}", "", closed(a=schema)) for number, schema in enumerate(schemas)]


@pytest.mark.parametrize(
    "tools, words",
    [
        (tools_of(*[TEXT] * 21), "at most 20 tools, not 21"),
        (tools_of(*[OPTIONAL] * 16, {"type": "array", "items": {"type": ["string", "null"]}}), "not 17: 1 in t0, "),
        (tools_of(TEXT | {"pattern": "^(?!0)[0-9]+$"}), "t0, at a: .* a lookaround"),
        (tools_of({"anyOf": [TEXT | {"pattern": "(?<=a)b"}]}), "a lookaround"),
        (tools_of(TEXT | {"pattern": r"(a)\1"}), "a backreference"),
        (tools_of(TEXT | {"pattern": r"\bA"}), "a word boundary"),
        (tools_of(TEXT | OPTIONAL), "'type' beside 'anyOf'"),
    ],
)
def test_what_only_anthropic_refuses_is_refused_only_there(tools, words):
    Model("m", profile="openai", strict=True).check_tools(tools)
    Model("m", profile="anthropic").check_tools(tools)
    with pytest.raises(ValueError, match=words):
        Model("m", profile="anthropic", strict=True).check_tools(tools)


def test_what_is_just_within_anthropics_limits_passes():
    harmless = (TEXT | {"pattern": pattern} for pattern in (r"\(?=", r"[(?=\b]", r"\\b", "(?:a)(?<name>b)"))
    Model("m", profile="anthropic", strict=True).check_tools(tools_of(*[OPTIONAL] * 16, *harmless))
