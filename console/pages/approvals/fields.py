"""One argument as a form control: how its value is shown, and how what was typed is read."""

import json
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, field
from decimal import Decimal
from typing import Any, Literal
from urllib.parse import quote

from loops.core import jsontext
from loops.core.arguments import ArgumentError, parse_arguments
from loops.core.masking import HIDDEN
from loops.core.schemas import Schema

Kind = Literal["line", "text", "number", "integer", "choice", "json", "group", "list"]
ABSENT: Any = object()  # The value of an argument that was not given.
NEW = "new"  # A row is named by its place in the stored list, or else new1, new2 and so on.

_NUMBER = re.compile(r"-?(0|[1-9][0-9]*)(\.[0-9]+)?")
_WITH_SEPARATORS = re.compile(r"-?[0-9][0-9.,]{0,24}")
_AMOUNT_AS_TEXT = re.compile(r"-?[0-9]+(\.[0-9]{1,2})?")
_LINE_BREAK = re.compile(r"\r\n?|\n")
_LONGEST_LINE = 80
_LONGEST_LINE_LIMIT = 255  # A string that may be longer than this is prose.


class Unreadable(ValueError):
    """What was typed is not a value of the field's kind."""


@dataclass
class Field:
    path: tuple[str, ...]
    label: str
    kind: Kind
    schema: Schema
    value: Any
    masked: Any  # The value as this person may see it.
    nullable: bool
    required: bool
    locked: bool = False
    children: list["Field"] = field(default_factory=list)
    is_row: bool = False
    typed: str | None = None  # None while it is untouched. For a list, its rows' names with commas between.
    error: str = ""
    place: tuple[str | int, ...] | None = None  # Where the last reading of the form put its value.

    def walk(self) -> Iterator["Field"]:
        """Yield this field and all inside it. The caller may replace a list's rows before the walk reaches them."""
        yield self
        for child in self.children:
            yield from child.walk()

    @property
    def is_control(self) -> bool:
        return self.kind not in ("group", "list")

    @property
    def is_new_row(self) -> bool:
        return self.is_row and self.value is ABSENT

    @property
    def has_errors(self) -> bool:
        return any(inner.error for inner in self.walk())

    @property
    def row_names(self) -> str:
        return ",".join(row.path[-1] for row in self.children)

    @property
    def name(self) -> str:
        return ".".join(["arg", *(quote(part, safe="", errors="replace").replace(".", "%2E") for part in self.path)])

    @property
    def is_masked(self) -> bool:
        return self.masked != self.value

    @property
    def is_removable(self) -> bool:
        return self.kind == "group" and self.nullable and isinstance(self.value, dict)

    @property
    def text(self) -> str:
        return self._write(self.masked) if self.typed is None else self.typed

    @property
    def rows(self) -> int:
        return min(max(self.text.count("\n") + 1, len(self.text) // _LONGEST_LINE + 1, 3), 16)

    @property
    def options(self) -> list[tuple[str, str]]:
        options = [(jsontext.dumps(choice), _choice_label(choice)) for choice in choices_of(self.schema)]
        if self.is_masked:
            options.insert(0, (HIDDEN, f"{HIDDEN} (unchanged)"))
        if self.nullable or self.value is ABSENT:
            options.insert(0, ("", "No value"))
        return options

    @property
    def hint(self) -> str:
        hints = [str(self.schema.get("description", ""))]
        if self.locked:
            hints = ["What the request acts on cannot be changed."]
        elif self.is_masked and self.is_control:
            hints.append(f"{HIDDEN} is hidden. Leave the field alone to keep it.")
        elif self.nullable and self.is_control and self.kind != "choice":
            hints.append("Leave it empty for no value.")
        elif self.value is ABSENT and self.is_control and self.schema.get("default") not in (None, ""):
            hints.append(f"Leave it empty for {_choice_label(self.schema['default'])}.")
        return " ".join(filter(None, hints))

    def take(self, posted: str) -> None:
        """Note what was posted, if it differs from what was shown.

        A browser sends every line break as CRLF, so that alone does not count as a change.
        """
        posted = _LINE_BREAK.sub("\n", posted)
        if not self.locked and posted not in (self._write(self.masked), self._write(self.value)):
            self.typed = posted

    def read(self) -> Any:
        """Return what was typed as a value, or the stored value if nothing was. Raises Unreadable."""
        if self.typed is None:
            return self.value
        if self.is_masked and HIDDEN in self.typed:
            raise Unreadable(f"This still holds {HIDDEN}. Type the whole value, or reveal it before you change it.")
        is_string = self.kind in ("line", "text")
        if not (self.typed if is_string else self.typed.strip()):
            return self._empty(is_string)
        if self.kind in ("line", "json") and _AMOUNT_AS_TEXT.fullmatch(str(self.value)):
            _require_one_reading(self.typed.strip().strip('"'))  # Many services take an amount as a string.
        if is_string:
            had_crlf = isinstance(self.value, str) and "\r\n" in self.value
            return self.typed.replace("\n", "\r\n") if had_crlf else self.typed
        if self.kind in ("number", "integer"):
            return _read_number(self.typed.strip(), whole=self.kind == "integer")
        return _read_json(self.typed)

    def _empty(self, is_string: bool) -> Any:
        if self.nullable:
            return None
        if is_string:
            return ""
        if self.required:
            raise Unreadable("This is required.")
        return ABSENT

    def _write(self, value: Any) -> str:
        """Return a value as the text of this control."""
        if value is ABSENT or (value is None and self.nullable) or self.kind == "group":
            return ""
        if isinstance(value, str) and (self.kind not in ("choice", "json") or (self.is_masked and value == HIDDEN)):
            return _LINE_BREAK.sub("\n", value)
        if self.kind == "choice":
            return HIDDEN if value != self.value else jsontext.dumps(value)
        return jsontext.dumps(value, indent=2)


def kind_of(schema: Schema, value: Any) -> Kind:
    """The plainest control that can show this value, and give it back unharmed."""
    empty = value is ABSENT or value is None
    if choices := choices_of(schema):
        return "choice" if empty or jsontext.dumps(value) in map(jsontext.dumps, choices) else "json"
    match schema.get("type"):
        case "string" if empty or (isinstance(value, str) and "\x00" not in value):  # HTML cannot carry a NUL.
            text = "" if empty else value
            prose = len(text) > _LONGEST_LINE or schema.get("maxLength", 0) > _LONGEST_LINE_LIMIT
            return "text" if prose or _LINE_BREAK.search(text) else "line"
        case "number" | "integer" if empty or type(value) in (int, Decimal):
            return schema["type"]
        case "object" if schema.get("properties") and (empty or isinstance(value, dict)):
            return "group"
        case "array" if _has_rows(schema) and (empty or isinstance(value, list)):
            return "list"
    return "json"


def _has_rows(schema: Schema) -> bool:
    return isinstance(schema.get("items"), dict) and bool(schema["items"]) and "prefixItems" not in schema


def label_of(key: str) -> str:
    label = key.replace("_", " ").strip()
    return label[:1].upper() + label[1:] or "(no name)"


def choices_of(schema: Schema) -> list[Any]:
    listed = []
    if "enum" in schema:
        listed = schema["enum"]
    elif "const" in schema:
        listed = [schema["const"]]
    choices = [choice for choice in listed if choice is not None]
    if not choices and schema.get("type") == "boolean":
        return [True, False]
    return choices


def _choice_label(choice: Any) -> str:
    if isinstance(choice, bool):
        return "Yes" if choice else "No"
    return choice if isinstance(choice, str) and choice.strip() else jsontext.dumps(choice)


def _read_number(text: str, *, whole: bool) -> Decimal:
    """Read a number in plain digits, and never guess: 1.250 is a thousand times more in Berlin than in London."""
    if whole and (not _NUMBER.fullmatch(text) or "." in text):
        raise Unreadable("Write a whole number in plain digits, like 1250: no commas, points, spaces or symbols.")
    if not _NUMBER.fullmatch(text):
        rule = "Write plain digits with a point for decimals, like 1250.50: no commas, spaces or symbols."
        raise Unreadable(_question(text) + rule)
    _require_one_reading(text)
    return Decimal(text)


def _require_one_reading(text: str) -> None:
    if _NUMBER.fullmatch(text) and len(_readings(text)) > 1:
        raise Unreadable(f"{_question(text)}In some countries a point marks thousands, so write one of these.")


def _question(text: str) -> str:
    readings = _readings(text)
    return f"Do you mean {' or '.join(map(_unmistakable, readings))}? " if readings else ""


def _unmistakable(number: Decimal) -> str:
    """Write a number so that it has one reading. If all of three decimals count, a fourth shows what they are."""
    spellings = (f"{number:f}", f"{number.normalize():f}", f"{number:f}0")
    return next(text for text in spellings if len(_readings(text)) <= 1)


def _readings(text: str) -> list[Decimal]:
    """What the text is worth to those who write a decimal point, and to those who write a decimal comma."""
    from babel.numbers import NumberFormatError, parse_decimal  # It is slow to import, and few pages need it.

    readings = set()
    if _WITH_SEPARATORS.fullmatch(text):
        for locale in ("en", "de"):
            with suppress(NumberFormatError):
                readings.add(parse_decimal(text, locale, strict=True))
    return sorted(readings, key=abs)


def _read_json(text: str) -> Any:
    try:
        # The text is first parsed alone, so that an error's line and column are those of what was typed.
        json.loads(text, parse_int=str, parse_float=str)
        return parse_arguments(f'{{"value": {text}}}')["value"]
    except json.JSONDecodeError as error:
        raise Unreadable(f"This is not valid JSON: {error.msg} (line {error.lineno}, column {error.colno}).") from None
    except RecursionError:
        raise Unreadable("This is nested too deeply.") from None
    except ArgumentError as error:
        raise Unreadable(f"This cannot be used: {error.problems[0][1]}.") from None
