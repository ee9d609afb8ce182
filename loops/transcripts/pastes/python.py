"""A printed Python value, or a call as it stands in source. Its syntax tree is read, and nothing in it is run."""

import ast
import re
import warnings
from datetime import datetime
from decimal import Decimal
from itertools import accumulate
from typing import Any

from simplejson import RawJSON

from loops.core import jsontext
from loops.transcripts.pastes.tokens import COMMENT, MOST_DUMPS, STRING, Damage, OnlyCode
from loops.transcripts.source import make_object

_CONSTANTS = {"true": True, "false": False, "null": None, "nan": RawJSON("NaN"), "inf": RawJSON("Infinity")}
_UNSET = ("NOT_GIVEN", "NotGiven", "Omit", "omit", "UNSET", "Unset")
# An enum prints as <Role.USER: 'user'>, and an object without a repr as <module.Class object at 0x...>.
_ANGLED = re.compile(
    rf"{STRING}|{COMMENT}|<[\w.]++: (?P<member>'[^'\n]*+'|\d++)>"
    rf"|(?P<opaque><[A-Za-z_][^<>\n]{{0,300}}+>)(?P<json> JSON:)?",
    re.DOTALL,
)
_LANGCHAIN = re.compile(r"(Human|AI|System|Tool|Function)Message(Chunk)?")
_PYDANTIC_AI = {"ModelRequest": "request", "ModelResponse": "response"}
_ESSENTIAL = ("messages", "input", "contents", "json")


def parse(text: str, names: dict[str, Any]) -> Any:
    text = _ANGLED.sub(_without_angles, text)
    try:
        with warnings.catch_warnings(action="ignore"):  # About escapes that Python does not know.
            tree = ast.parse(text, mode="eval").body
        return _Reader(text).whole(tree, names)
    except SyntaxError as error:
        if "never closed" in error.msg or "unterminated" in error.msg:
            raise Damage("it is cut short", len(text)) from None
        lines_before = text.split("\n")[: (error.lineno or 1) - 1]
        at = sum(map(len, lines_before)) + len(lines_before) + (error.offset or 1) - 1
        raise Damage(f"neither JSON nor Python ({error.msg})", at) from None
    except Damage:
        raise
    except (ValueError, ArithmeticError, RecursionError, MemoryError):
        raise Damage("neither JSON nor Python that can be read") from None


def _without_angles(token: re.Match[str]) -> str:
    """Rewrite a repr in angle brackets as Python of the same length, so that offsets still hold.

    An object without a repr of its own becomes text, so that no reader mistakes it for an empty value.
    """
    if token["json"]:  # The first OpenAI SDK printed its objects as JSON, after such a name.
        return " " * len(token[0])
    if token["opaque"]:
        return '"' + re.sub(r'["\\]', " ", token[0][1:-1]) + '"'
    return token["member"].ljust(len(token[0])) if token["member"] else token[0]


class _Reader:
    def __init__(self, text: str) -> None:
        self.data = text.encode()  # The tree's offsets are in bytes.
        self.dumps = 0  # How many calls of `dumps` stand around the present value.
        self.starts = [0, *accumulate(map(len, self.data.splitlines(keepends=True)))]

    def whole(self, node: ast.expr, names: dict[str, Any]) -> Any:
        """Read the outermost value. If it is a request's call, its arguments may name what was assigned before.

        A setting that is code is left out. Only the messages must be values.
        """
        if not isinstance(node, ast.Call) or not any(each.arg in _ESSENTIAL for each in node.keywords):
            return self.value(node)
        pairs = []
        for each in node.keywords:
            try:
                is_known = isinstance(each.value, ast.Name) and each.value.id in names
                if each.arg and not _is_unset(each.value):
                    # The value is taken, and not copied, so that a short paste cannot stand for an endless value.
                    value = names.pop(ast.unparse(each.value)) if is_known else self.value(each.value)
                    pairs.append((each.arg, value))
            except Damage as damage:
                if each.arg in _ESSENTIAL and isinstance(each.value, (ast.Name, ast.Attribute, ast.Subscript)):
                    raise OnlyCode(str(damage), damage.at) from None
                if each.arg in _ESSENTIAL:
                    raise
        return _tagged(_name(node.func), make_object(pairs))

    def value(self, node: ast.expr | None) -> Any:
        match node:
            case ast.Constant(value=str(text)):
                if text.isascii():
                    return text
                # Join the halves of each character that was written as two escapes.
                return text.encode("utf-16", "surrogatepass").decode("utf-16", "surrogatepass")
            case ast.Constant(value=bytes(data)):
                return data.decode(errors="replace")
            case ast.Constant(value=float()):
                # Read the digits as they were written, since the tree's float has rounded them.
                end_offset = self.starts[(node.end_lineno or 1) - 1] + (node.end_col_offset or 0)
                return Decimal(self.data[self._offset(node) : end_offset].decode())
            case ast.Constant(value=None | int() as value):
                return value if value is None or value.bit_length() < 10_000 else self._refuse(node)
            case ast.UnaryOp(op=ast.USub(), operand=ast.Constant(value=int() | float())):
                number = self.value(node.operand)
                return number.copy_negate() if isinstance(number, Decimal) else -number
            case ast.BinOp(op=ast.Add(), right=ast.Constant(value=str(end))):
                start = self.value(node.left)
                return start + end if isinstance(start, str) else self._refuse(node)
            case ast.List() | ast.Tuple() | ast.Set():
                return [self.value(each) for each in node.elts]
            case ast.Dict():
                pairs = zip(node.keys, node.values, strict=True)
                return make_object([(self._key(key), self.value(item)) for key, item in pairs if not _is_unset(item)])
            case ast.Name() if node.id in _CONSTANTS:
                return _CONSTANTS[node.id]
            case ast.Call():
                return self._call(node)
        return self._refuse(node)

    def _call(self, node: ast.Call) -> Any:
        name = _name(node.func)
        if name == "datetime":
            numbers = [self.value(each) for each in node.args]
            try:
                return datetime(*numbers).isoformat()
            except TypeError:
                return self._refuse(node)
        fields = [(each.arg, each.value) for each in node.keywords if each.arg and not _is_unset(each.value)]
        if len(node.args) == 1 and _LANGCHAIN.fullmatch(name):
            fields.append(("content", node.args[0]))
        elif len(node.args) == 1 and name == "dumps":
            return self._dumped(node.args[0])
        elif len(node.args) == 1 and name[:1].isupper() and not fields:  # Decimal('9.99'), UUID('...') and their kin.
            inner = self.value(node.args[0])
            return Decimal(inner) if name == "Decimal" and isinstance(inner, str) and inner[-1:].isdigit() else inner
        elif node.args or not (name[:1].isupper() or fields or name == "dict"):
            self._refuse(node)
        return _tagged(name, make_object([(key, self.value(value)) for key, value in fields]))

    def _dumped(self, node: ast.expr) -> str:
        self.dumps += 1
        try:
            return jsontext.dumps(self.value(node)) if self.dumps <= MOST_DUMPS else self._refuse(node)
        finally:
            self.dumps -= 1

    def _key(self, node: ast.expr | None) -> str:
        if not isinstance(node, (ast.Constant, ast.UnaryOp, ast.Name)) and node:
            return self._dumped(node)
        key = self.value(node)
        return key if isinstance(key, str) else jsontext.dumps(key)

    def _offset(self, node: ast.expr) -> int:
        return self.starts[node.lineno - 1] + node.col_offset

    def _refuse(self, node: ast.expr | None) -> Any:
        at = len(self.data[: self._offset(node)].decode(errors="ignore")) if node else 0
        what = f"the name {node.id[:40]}" if isinstance(node, ast.Name) else "code"
        raise Damage(f"it holds {what} where a value should be, and nothing pasted is run; print the value instead", at)


def _name(node: ast.expr) -> str:
    if isinstance(node, ast.Name):
        return node.id
    if isinstance(node, ast.Attribute):
        return node.attr
    return ""


def _is_unset(node: ast.expr) -> bool:
    return _name(node.func if isinstance(node, ast.Call) else node) in _UNSET


def _tagged(name: str, fields: dict[str, Any]) -> dict[str, Any]:
    """Add the field that says what an object is. Some libraries leave it out of a repr, since the class says so."""
    if "role" in fields or "type" in fields:
        return fields
    if _LANGCHAIN.fullmatch(name):
        return {"type": name, **fields}
    if name in _PYDANTIC_AI:
        return {"kind": _PYDANTIC_AI[name], **fields}
    if name.endswith("Part") and name != "Part":
        kind = "-".join(re.findall("[A-Z][a-z]*", name)[:-1]).lower().replace("native-", "builtin-")
        return {"part_kind": kind, **fields}
    if name in ("UserMessage", "AssistantMessage"):
        return {"role": name.removesuffix("Message").lower(), **fields}
    return fields
