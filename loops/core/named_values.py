"""Find the values that stand under certain names in a text: in JSON, in a printed Python value, or as `name=value`.

The text is read from each name onwards, and never as a document. It may be cut short, hold a key twice, or be prose
with some data in it, and JSON may lie inside a JSON string at any depth.

A name is either *declared*, by a tool's `sensitive`, or *guessed*, because it looks like that of a secret. A guess is
held to more: it passes over schemas, source code and placeholders. An object under a guessed name is a *wrapper*. It
may only describe a secret, so just its fields with names like `value` are taken for one.
"""

import json
import re
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from loops.core.echoes import folded

_KINDS_OF_KEY = (
    "api|secret|private|secret[ _-]?access|master|signing|encryption"
    "|openai|anthropic|claude|gemini|deepseek|mistral|groq|openrouter|azure|stripe"
)
_TYPED_AGAIN = r"(?:confirm(?:ation)?|again|repeat|[12])"
# How the name of a secret ends, in lower case. Each pattern stands under a part of it that is quick to look for.
_GUESSES = {
    "pass": rf"pass(?:words?|wd|phrase)(?:[ _-]?{_TYPED_AGAIN})?",
    "secret": r"secrets?",
    "key": rf"(?:{_KINDS_OF_KEY})[ _-]?keys?",
    # The header in its usual spellings, and not a "prior_authorization".
    "authorization": r"(?:(?<![a-z_])|(?<=\\n)|(?<=http_)|(?<=proxy)|(?<=proxy_))authorization",
    "token": r"(?:access|refresh|auth|api|bearer|session|id)[ _-]?token",
    "card": r"card[ _-]?(?:number|num|no)",
    "cv": r"cv[vc]2?",
}
_LONGEST_GUESS = 24
_GUESSED_NAME = re.compile(f"(?:{'|'.join(_GUESSES.values())})\\Z")
_AFTER_A_NAME = r"""(?:(?P<quote>\\*+["'])\s*+|[ \t]*+)(?P<sign>:|=(?!=))(?(quote)\s*+|[ \t]*+)"""
_IN_A_WRAPPER = re.compile("(?:secret[_-]?)?values?|plain(?:[_-]?text)?|raw|text|data|token|old|new|current")
_NAME_IN_A_WRAPPER = re.compile(rf"(?:(?<![\w-])|(?<=\\[nt]))(?P<name>{_IN_A_WRAPPER.pattern}){_AFTER_A_NAME}")
_OPENING_WRAPPER = re.compile(r"(?:\[(?:\s|\\++n)*+)?(?:\{|[A-Z]\w*+\()")
_SCHEME_IN_QUOTES = re.compile(r"""\\*+["']?(?i:bearer|basic|token) """)
_INSIDE_A_WORD = re.compile(r"(?<=\w)(?<!\\[nrt])")

_QUOTE = re.compile(r"""(?<!\\)(\\*+)(["'])""")
_OPENING_QUOTE = re.compile(r"""b?(\\{0,15}+)(["'])""")
_OPENING_BRACKET = re.compile(r"[\w.]*+\(|[\[{]")
_INSIDE_BRACKETS = re.compile(
    r"""(?P<quote>(?<!\\)\\*+["'])|(?P<opens>[\[{(])|(?P<closes>[\]})])|(?P<number>-?\b\d[\w.]*)"""
)
_LIST_OF_TEXTS = re.compile(r"""\[\s*+\\*+["']""")
_BREAKS_OFF = re.compile(r'\n|(?<!\\)\\*+"[]},]')
_KEY_FOLLOWS = re.compile(r"\s*+:")
# A value with no quotes is one word, or a scheme and its token, or a number that is printed in groups.
_BARE = re.compile(
    r"""(?i:bearer|basic|token)\ [^\s,;"'\\]+
      | \+?[0-9]{1,3}(?:\ [0-9]{2,6}\b(?![=:/]|[.-][0-9])){2,}
      | [A-Z0-9]{4}(?:\ (?=[A-Z]*[0-9]|[A-Z]{4}\ [0-9])[A-Z0-9]{1,6}\b(?![=:/]))+
      | [^\s,;&"'`\\)\]}]+""",
    re.VERBOSE,
)
# A password may hold punctuation, so such a value goes on past it, unless a space or the next field's name follows.
_TAIL = re.compile(r"""(?:(?:[,;&]++|[)\]}](?=\w))(?![\w.\[\]-]{1,60}[=:])[^\s,;&"'`\\)\]}]++)*+""")
_IN_A_PATH = re.compile(r"[/:][\w.-]*\Z")
_SURELY_A_TOKEN = 200  # No word of prose and no variable is so long.
_SCHEME = re.compile(r"(?i:bearer|basic|token) (?=\S)")
_NOTHING = frozenset({"true", "false", "null", "none"})
_PLACEHOLDER = re.compile(
    r"""[*x.…•_\ -]* | <.*> | \$?\{.*\} | \$\{\w* | (?-i:\$[A-Z_][A-Z0-9_]*) | \$\(.* | %\(?\w*\)?s | \[.*\]
      | your[\W_].* | true | false | null | none | str | string""",
    re.VERBOSE | re.IGNORECASE | re.DOTALL,
)
_SOURCE_CODE = re.compile(r"[A-Za-z_][\w.]*[(\[].*|[A-Za-z_]+(\.[A-Za-z_]\w*)+")


class NamedValue(NamedTuple):
    start: int
    end: int
    quote: str  # What must stand around a stand-in, for the text to stay JSON or Python.
    leaves: list[str]  # The strings and numbers in it.
    is_declared: bool


def looks_secret(name: str) -> bool:
    return _GUESSED_NAME.search(name[-_LONGEST_GUESS:].lower()) is not None


def is_wrapped_secret(wrapper: str, name: str, value: str) -> bool:
    """Whether a field holds the secret of an object that stands under the guessed name `wrapper`."""
    if _may_be_a_payments(wrapper) and not _SCHEME.match(value):
        return False
    return _IN_A_WRAPPER.fullmatch(name.lower()) is not None


def _may_be_a_payments(wrapper: str) -> bool:
    """A payment has an `authorization` too, and its `value` is an amount. Only a scheme shows that it is the header."""
    return wrapper.lower().endswith("authorization")


def is_placeholder(value: str) -> bool:
    """Whether a value under a guessed name only stands for a secret or speaks of one, as `<your key>` does."""
    return _PLACEHOLDER.fullmatch(without_scheme(value)) is not None


def without_scheme(value: str) -> str:
    """Give the token of `Bearer TOKEN`, and any other value as it is."""
    scheme = _SCHEME.match(value)
    return value[scheme.end() :] if scheme else value


def has_a_name(text: str, declared: frozenset[str], guesses: bool) -> bool:
    """Whether any of the names occurs. Few texts hold one, so a quick search for the names' parts comes first."""
    lowered = folded(text)
    for part, _, _ in _patterns(declared, guesses):
        if part in lowered:
            return next(_names_in(lowered, declared, guesses), None) is not None
    return False


def find(text: str, declared: frozenset[str], guesses: bool) -> Iterator[NamedValue]:
    """Find the values from left to right, with no two overlapping. Names are compared in any letter case."""
    lowered = folded(text)
    names = sorted(_names_in(lowered, declared, guesses), key=_reading_order)
    guessed = [name for name, is_declared in names if not is_declared]
    names += [(name, False) for name in _names_in_wrappers(text, lowered, guessed)]
    done = 0
    for name, is_declared in sorted(names, key=_reading_order):
        if name.start() < done:
            continue
        if value := _value_after(text, name, is_declared):
            done = value.end
            yield value


def _reading_order(found: tuple[re.Match[str], bool]) -> tuple[int, bool]:
    """A name that is both declared and guessed is read as the declared one."""
    name, is_declared = found
    return name.end(), not is_declared


def _names_in_wrappers(text: str, lowered: str, guessed: list[re.Match[str]]) -> Iterator[re.Match[str]]:
    """Find `value` in `{"secret": {"value": "hunter2"}}`. A wrapper inside another is not read a second time."""
    end = 0
    for wrapper in guessed:
        if wrapper.end() < end or not _OPENING_WRAPPER.match(text, wrapper.end()):
            continue
        end, _ = _read_brackets(text, wrapper.end())
        for name in _NAME_IN_A_WRAPPER.finditer(lowered, wrapper.end(), end):
            if not _may_be_a_payments(wrapper["name"]) or _SCHEME_IN_QUOTES.match(text, name.end()):
                yield name


def _names_in(lowered: str, declared: frozenset[str], guesses: bool) -> Iterator[tuple[re.Match[str], bool]]:
    """Each name with the sign that follows it, and whether it is a declared one."""
    for part, pattern, is_declared in _patterns(declared, guesses):
        if part not in lowered:
            continue
        for name in pattern.finditer(lowered):
            if is_declared:
                if not _INSIDE_A_WORD.match(lowered, name.start()):
                    yield name, True
            elif _GUESSED_NAME.search(lowered, max(name.end("name") - _LONGEST_GUESS, 0), name.end("name")):
                yield name, False


@lru_cache(maxsize=256)
def _patterns(declared: frozenset[str], guesses: bool) -> list[tuple[str, re.Pattern[str], bool]]:
    """Each pattern starts with plain letters, for which `re` searches far more quickly than for a choice of them."""
    spellings = {folded(spelled) for name in declared if name for spelled in (name, json.dumps(name)[1:-1])}
    patterns = [(name, re.compile(re.escape(name) + _AFTER_A_NAME), True) for name in spellings]
    for part in _GUESSES if guesses else ():
        rest_of_the_name = f"[ _-]?[a-z12]{{0,18}}+(?:[ _-]{_TYPED_AGAIN})?"
        patterns.append((part, re.compile(f"(?P<name>{part}{rest_of_the_name}){_AFTER_A_NAME}"), False))
    return patterns


def _value_after(text: str, name: re.Match[str], is_declared: bool) -> NamedValue | None:
    start, quote = name.end(), name["quote"] or ""
    if opening := _OPENING_QUOTE.match(text, start):
        end, value = _read_string(text, opening)
        # In `input("Password: ")`, the quote ends the string that holds the name, and begins no value.
        ends_a_string = not quote and value[:1] in " \n,:)]}"
        if ends_a_string or (not is_declared and is_placeholder(value)):
            return None
        return NamedValue(start, end, opening[1] + opening[2], [value], is_declared)
    is_prose = not quote and name["sign"] == ":"
    if _OPENING_BRACKET.match(text, start) and not is_prose:
        if not (is_declared or _LIST_OF_TEXTS.match(text, start)):
            return None
        end, leaves = _read_brackets(text, start)
        return NamedValue(start, end, quote, leaves, is_declared)
    return _bare_value_after(text, name, is_declared, is_prose)


def _bare_value_after(text: str, name: re.Match[str], is_declared: bool, is_prose: bool) -> NamedValue | None:
    """Read a value that has no quotes. After `name:` in prose, it counts only if it has a digit or a scheme."""
    start, quote = name.end(), name["quote"] or ""
    has_no_space = is_prose and name[0][-1] not in " \t"
    if has_no_space and _IN_A_PATH.search(text, max(name.start() - 40, 0), name.start()):  # As in `/etc/passwd:12`.
        return None
    bare = _BARE.match(text, start)
    if bare is None:
        return None
    tail = None if quote else _TAIL.match(text, bare.end())  # In JSON, a comma always ends the value.
    head = _without_full_stop(bare[0])
    value = _without_full_stop(bare[0] + tail[0]) if tail else head
    if len(value) < _SURELY_A_TOKEN:
        if is_prose and not (_has_a_digit(value) or _SCHEME.match(value)):
            return None
        stands_for_one = is_placeholder(head) and not _has_a_digit(value[len(head) :])
        if not is_declared and (stands_for_one or _is_source_code(name, head)):
            return None
    # The tail may have been the next item of a list, so the head is also looked for alone.
    leaves = [leaf for leaf in dict.fromkeys([value, head]) if leaf.lower() not in _NOTHING]
    return NamedValue(start, start + len(value), quote, leaves, is_declared)


def _without_full_stop(word: str) -> str:
    return word.rstrip(".") or word


def _is_source_code(name: re.Match[str], bare: str) -> bool:
    """Recognise `api_key=settings.KEY`, `password = given`, `{"secret": given}` and `password=db_password`."""
    is_named_alike = looks_secret(bare) and ("_" in bare or bare.lower() == name["name"])
    may_be_a_variable = bool(name["quote"]) or name[0].endswith(" = ") or is_named_alike
    return _SOURCE_CODE.fullmatch(bare) is not None or (may_be_a_variable and not _has_a_digit(bare))


def _has_a_digit(text: str) -> bool:
    return any(map(str.isdigit, text))


def _read_string(text: str, opening: re.Match[str]) -> tuple[int, str]:
    """Where the string ends, and what it says. One that is never closed ends with its line, or with the one around it.

    Inside other strings its quotes have 1, 3 or 7 backslashes before them, and each of its own backslashes 2, 4 or 8.
    """
    depth = len(opening[1])
    for quote in _QUOTE.finditer(text, opening.end()):
        if quote[2] == opening[2] and len(quote[1]) % (2 * depth + 2) == depth:
            end, inside = quote.end(), text[opening.end() : quote.end() - depth - 1]
            break
    else:
        broken_off = _BREAKS_OFF.search(text, opening.end())
        end = broken_off.start() if broken_off else len(text)
        inside = text[opening.end() : end]
    for _ in range((depth + 1).bit_length()):
        inside = _unescaped(inside)
    return end, inside


def _unescaped(inside: str) -> str:
    if "\\" not in inside:
        return inside
    try:
        return json.loads(f'"{inside}"', strict=False)
    except ValueError:  # Python escapes a single quote, and leaves a double one bare.
        return re.sub(r"\\(.)", lambda escape: {"n": "\n", "t": "\t"}.get(escape[1], escape[1]), inside)


def _read_brackets(text: str, start: int) -> tuple[int, list[str]]:
    """Where a list, an object or a call such as `Decimal('1')` ends, and the values in it."""
    leaves: list[str] = []
    depth, at = 0, start
    while token := _INSIDE_BRACKETS.search(text, at):
        at = token.end()
        if token["opens"]:
            depth += 1
        elif token["closes"]:
            depth -= 1
            if depth == 0:
                return at, leaves
        elif token["number"]:
            leaves.append(token["number"])
        elif opening := _OPENING_QUOTE.match(text, token.start()):
            at, value = _read_string(text, opening)
            if not _KEY_FOLLOWS.match(text, at):
                leaves.append(value)
    return len(text), leaves
