"""JSON5, and what Node's console prints, which is JSON5 but for a few habits."""

import json
import re
from decimal import Decimal
from typing import Any

import json5
from simplejson import RawJSON

from loops.core import jsontext
from loops.transcripts.pastes.tokens import COMMENT, MOST_DUMPS, STRING, Damage
from loops.transcripts.source import make_object

LONGEST = 100_000  # In characters, less those of its strings: the library is slow.
_HABITS = re.compile(
    rf"(?P<strings>{STRING}(?:\s*+\+\s*+{STRING})*+)|{COMMENT}"
    r"|(?P<null>\bundefined\b|\[(?:Async)?Function[^\]\n]{0,80}\]|\[Getter[^\]\n]{0,9}\])"
    r"|(?P<date>\b\d{4}-\d\d-\d\dT[\d:.]++Z)"
    r"|\b(?P<message>(?:Human|AI|System|Tool|Function)Message(?:Chunk)?) \{"
    r"|(?P<symbol>\[?Symbol\([^)\n]{0,80}\)\]?(?=:))|(?P<dump>\bJSON\.stringify\()|(?P<dumped>\))"
    r"|(?<=\d)n\b|\bas const\b"
    r"|(?P<prefix>(?:\b[A-Z_][\w$]*+(?:\(\d++\))?|\[Object: null prototype\]|<ref \*\d++>) (?=[{\[]))",
    re.DOTALL,
)
_DUMPED = "$stringify"
_STAND_INS = {"null": "null", "symbol": "symbol", "dump": f"{{{_DUMPED}:", "dumped": "}"}
_STRING = re.compile(STRING, re.DOTALL)
_AS_JSON = re.compile(r"""\\x([0-9a-fA-F]{2})|\\(["\\/bfnrtu])|\\(.)|(")""", re.DOTALL)


def parse(text: str) -> Any:
    """Parse a JavaScript value.

    The JSON5 library is slow, and strings are most of a transcript. So each string is replaced by its number, the
    library reads the rest, and the strings are then put back.
    """
    strings: list[str] = []

    def plain(token: re.Match[str]) -> str:
        if token["strings"] or token["date"]:
            strings.append(token["date"] or "".join(map(_string, _STRING.findall(token["strings"]))))
            return f'"#{len(strings) - 1}"'
        if token["message"]:
            strings.append(token["message"])
            return f'{{type: "#{len(strings) - 1}",'
        return _STAND_INS.get(token.lastgroup or "", " ")

    def filled(value: Any, dumps: int = 0) -> Any:
        if isinstance(value, list):
            return [filled(each, dumps) for each in value]
        if isinstance(value, tuple) and len(value) == 1 and value[0][0] == _DUMPED:
            if dumps == MOST_DUMPS:
                raise ValueError("dumped too often")
            return jsontext.dumps(filled(value[0][1], dumps + 1))
        if isinstance(value, tuple):
            return make_object([(filled(key), filled(each, dumps)) for key, each in value])
        return strings[int(value[1:])] if isinstance(value, str) and value.startswith("#") else value

    try:
        rest = " ".join(_HABITS.sub(plain, text).split())
        if len(rest) <= LONGEST:
            return filled(json5.loads(rest, object_pairs_hook=tuple, parse_float=Decimal, parse_constant=RawJSON))
    except (ValueError, ArithmeticError, LookupError, RecursionError):
        raise Damage("not valid JSON, nor JavaScript or Python") from None
    raise Damage("it is too long to read as JavaScript; print it with JSON.stringify", 1)


def _string(token: str) -> str:
    if len(token) < 2 or token[0] != token[-1]:
        raise ValueError("not a whole string")
    inside = _AS_JSON.sub(_escape, token[1:-1])
    return json.loads(f'"{inside}"', strict=False)


def _escape(found: re.Match[str]) -> str:
    if found[1]:
        return f"\\u00{found[1]}"
    if found[2] or found[4]:
        return "\\" + (found[2] or found[4])
    return "" if found[3] == "\n" else found[3]
