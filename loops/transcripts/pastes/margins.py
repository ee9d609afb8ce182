"""What stands at the start of each line of a copy, and is no part of it: a quote's mark, a log's prefix, a prompt."""

import re

_MARGINS = (
    re.compile(r"^(?:> ?)+(?!>)", re.MULTILINE),  # A quoted reply, or a shell's second prompt.
    re.compile(r"^[\w.-]++ ++\| ?", re.MULTILINE),  # Docker Compose.
    re.compile(r"^\[?\d{4}-\d\d-\d\d[T ][\d:.,+Z-]++\]? ", re.MULTILINE),
    re.compile(r"^(?: *+│)++|│$", re.MULTILINE),  # Rich's boxes and indent guides.
)
_LINE_NUMBER = re.compile(r" *+\d++(?:[ \t:|│]|$)")
# Only straight after a prompt, since anywhere else `...` says that something was left out.
_TYPED_LINES = re.compile(r"^(?:>>> |In \[\d++\]: )[^\n]*+(?:\n *+\.\.\.:? [^\n]*+)++", re.MULTILINE)
_SECOND_PROMPT = re.compile(r"\n *+\.\.\.:? ")


def without_margins(text: str) -> str:
    text = _TYPED_LINES.sub(lambda typed: _SECOND_PROMPT.sub("\n", typed[0]), text)
    for margin in _MARGINS:
        text = margin.sub("", text)
    lines = text.strip("\n").split("\n")
    numbers = [_LINE_NUMBER.match(line) for line in lines]
    if len(lines) > 1 and all(numbers):
        return "\n".join(number.string[number.end() :] for number in numbers if number)
    return text
