"""The layout and the diagrams are held to the code."""

import re
import tomllib
from collections import defaultdict

from django.apps import apps

from loops.core.transitions import MOVES
from tests.docs.pages import ROOT, blocks_of, section_of, text_of

PAGE = "docs/architecture.md"


def state_diagram():
    arrows = defaultdict(list)
    for state, moves in MOVES.items():
        for move, after in moves.items():
            arrows[state, after].append(move)
    lines = [f"    {state} --> {after}: {', '.join(moves)}\n" for (state, after), moves in arrows.items()]
    return "".join(["stateDiagram-v2\n", "    [*] --> pending: propose\n", *lines])


def test_the_states_are_drawn_from_the_table():
    assert blocks_of(PAGE, "mermaid")[1] == state_diagram(), f"Put this into {PAGE}:\n{state_diagram()}"


def test_each_line_of_the_data_model_is_a_key():
    models = {model.__name__: model for model in apps.get_models()}
    for line in blocks_of(PAGE, "mermaid")[0].splitlines()[1:]:
        parent, drawn, child = line.split()[:3]
        keys = [field for field in models[child]._meta.fields if field.related_model is models[parent]]
        assert [f"{'|o' if key.null else '||'}--{'o|' if key.one_to_one else 'o{'}" for key in keys] == [drawn], line


def test_the_layout_is_the_one_that_is_enforced():
    layers = tomllib.loads(text_of("pyproject.toml"))["tool"]["importlinter"]["contracts"][0]["layers"]
    rows = re.findall(r"^\| (`.*?`) \|", section_of(PAGE, "The layout"), re.MULTILINE)
    assert [row.replace("`", "").replace(", ", " | ") for row in rows] == layers


def test_each_file_that_is_named_exists():
    named = re.findall(r"`([\w/]+\.py)`", text_of(PAGE))
    assert named
    assert [path for path in named if not ((ROOT / path).exists() or (ROOT / "loops" / path).exists())] == []
