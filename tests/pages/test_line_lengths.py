"""Templates, stylesheets and scripts keep to the line length of the Python code."""

import re
from pathlib import Path

import pytest

ROOT = Path(__file__).parents[2]
LONGEST_LINE = 120

# A Django tag cannot span lines. In the others, a line break would change what the page shows.
DJANGO_TAG = re.compile(r"\{%.*?%\}|\{\{.*?\}\}")
ATTRIBUTE_VALUE = re.compile(r'="[^"]*"')
EXACT_TEXT = re.compile(r"<(pre|textarea|title)\b.*?</\1>")
# A break between an element's name and its first attribute gains too little to be asked for.
SPACE_AFTER_A_NAME = re.compile(r"(?<=<)(\w+) ")
BLOCK = r"(?:div|p|ul|ol|li|dl|dt|dd|table|thead|tbody|tr|th|td|h\d|header|section|nav|form|details|option)\b"
PLACE_TO_BREAK = re.compile(rf" |><{BLOCK}|</{BLOCK}><")


def can_be_broken(line):
    rest = DJANGO_TAG.sub("", line.strip())
    rest = ATTRIBUTE_VALUE.sub("", rest)
    rest = EXACT_TEXT.sub("", rest)
    rest = SPACE_AFTER_A_NAME.sub(r"\1_", rest)
    return bool(PLACE_TO_BREAK.search(rest))


def long_lines(pattern):
    files = list(ROOT.glob(pattern))
    assert files
    return {
        f"{file.relative_to(ROOT)}:{number}": line
        for file in files
        for number, line in enumerate(file.read_text(encoding="utf-8").splitlines(), 1)
        if len(line) > LONGEST_LINE
    }


def test_a_line_of_a_template_is_long_only_if_it_has_no_place_to_break():
    assert [place for place, line in long_lines("templates/**/*.html").items() if can_be_broken(line)] == []


@pytest.mark.parametrize("pattern", ["static/**/*.css", "static/**/*.js"])
def test_no_line_of_a_stylesheet_or_script_is_long(pattern):
    assert list(long_lines(pattern)) == []


@pytest.mark.parametrize(
    ("line", "expected"),
    [
        ("<p>Two words</p>", True),
        ('<a class="button" href="/">', True),
        ("<td>One</td><td>Two</td>", True),
        ("  {% if one and other %}", False),
        ('<a href="{% url "task" task.pk %}">{{ task.title }}</a>', False),
        ('<pre class="code">pip install countersign</pre>', False),
    ],
)
def test_a_line_can_be_broken_at_a_space_and_between_blocks(line, expected):
    assert can_be_broken(line) is expected
