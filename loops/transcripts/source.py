"""Parse a file's JSON values one at a time, within the limits of size, depth and memory.

Lint must see what the file really says. So numbers are not rounded, and a key that is given twice keeps both values.
"""

import io
import json
import re
import shutil
from collections.abc import Iterator
from contextlib import contextmanager
from decimal import Decimal
from functools import cache
from itertools import islice
from tempfile import SpooledTemporaryFile
from typing import IO, Any

from simplejson import RawJSON

from loops.core.decoding import open_text
from loops.transcripts.density import MOST_GROWTH, is_too_dense

MAX_BYTES = 200_000_000
MAX_DEPTH = 200
TOO_DEEP = f"nested deeper than the limit of {MAX_DEPTH} levels"
_NOT_SPACE = re.compile(r"\S")


class UnreadableError(ValueError):
    """Why a file cannot be read, and where, in words for the person who gave it."""

    def __init__(self, reason: str, place: str = "") -> None:
        super().__init__(f"{place}: {reason}" if place else reason)


class NotJSONError(UnreadableError):
    """The text breaks JSON's grammar, so it may be a paste."""

    def __init__(self, reason: str, place: str = "", *, is_cut: bool = False) -> None:
        super().__init__(reason, place)
        self.is_cut = is_cut


class TooLargeError(UnreadableError):
    """The input is past a limit of size."""


class _RepeatedKeys(dict[str, Any]):
    """An object that gives a key twice. It reads as the last value, and is written out with both."""

    def __init__(self, pairs: list[tuple[str, Any]]) -> None:
        super().__init__(pairs)
        self.pairs = pairs

    def items(self) -> Any:
        return self.pairs

    def values(self) -> Any:
        return [value for _, value in self.pairs]


def repeated_keys(value: dict[str, Any]) -> list[str]:
    """The keys that an object gives more than once, with different values."""
    return [key for key, item in value.items() if item is not value[key] and item != value[key]]


def make_object(pairs: list[tuple[str, Any]]) -> dict[str, Any]:
    """A dict of the pairs, which remembers them all if a key is repeated."""
    value = dict(pairs)
    return value if len(value) == len(pairs) else _RepeatedKeys(pairs)


# NaN and Infinity are written out again as they were spelled, for lint to find.
_DECODER = json.JSONDecoder(object_pairs_hook=make_object, parse_float=Decimal, parse_constant=cache(RawJSON))
_CONTAINERS = frozenset({dict, list, _RepeatedKeys})


class _Limited(io.RawIOBase):
    """Reads a file or a pipe, and raises once it passes the size limit. Closing the file is left to its owner."""

    def __init__(self, file: IO[bytes]) -> None:
        self.file = file
        self.size = 0
        if file.seekable():
            start = file.tell()
            file.seek(0, io.SEEK_END)
            self._check(file.tell() - start)
            file.seek(start)

    def readable(self) -> bool:
        return True

    def readinto(self, buffer: Any) -> int:
        data = self.file.read(len(buffer))
        self.size += len(data)
        self._check(self.size)
        buffer[: len(data)] = data
        return len(data)

    @staticmethod
    def _check(size: int) -> None:
        if size > MAX_BYTES:
            raise TooLargeError(f"larger than the limit of {MAX_BYTES // 1_000_000} MB; split it into several files")


@contextmanager
def rereadable(file: IO[bytes]) -> Iterator[IO[bytes]]:
    """Give a file that can seek: the file itself, or a copy of what a pipe brings."""
    if file.seekable():
        yield file
        return
    with SpooledTemporaryFile(10_000_000) as copy:
        shutil.copyfileobj(_Limited(file), copy)
        copy.seek(0)
        yield copy


def decode(text: str) -> Any:
    """Parse a text that must hold exactly one JSON value."""
    found = list(islice(_parse(text.rstrip(), 1), 2))
    if len(found) != 1:
        raise NotJSONError("not one JSON value")
    return found[0][1]


def whole_text(file: IO[bytes]) -> str:
    return "".join(line for _, line in _lines(file))


def values(file: IO[bytes]) -> Iterator[tuple[int, Any]]:
    """Each top-level value, with the line that it starts on. Only JSON Lines can be read a piece at a time."""
    lines = _lines(file)
    started = False
    for number, line in lines:
        if line.isspace():
            continue
        if not started and _is_unclosed(line, number):
            yield from _whole_document(number, line, lines)
            return
        started = True
        yield from _parse(line.rstrip(), number)
    if not started:
        raise UnreadableError("the file is empty")


def _lines(file: IO[bytes]) -> Iterator[tuple[int, str]]:
    buffer = io.BufferedReader(_Limited(file), 1 << 18)
    number = 0
    try:
        for number, line in enumerate(open_text(buffer), 1):
            yield number, line
    except UnicodeDecodeError as error:
        number += 1 + error.object.count(b"\n", 0, error.start)
        raise UnreadableError(f"not {error.encoding.upper()} text; save it as UTF-8", f"line {number}") from None


def _is_unclosed(line: str, number: int) -> bool:
    """Whether the line is sound as far as it goes, but its value is not yet closed."""
    _require_room(line, number)
    try:
        json.loads(line, object_pairs_hook=len)  # Builds no objects.
    except json.JSONDecodeError as error:
        return error.pos >= len(line)
    except (ValueError, RecursionError, MemoryError):
        pass  # The real parse says what is wrong.
    return False


def _whole_document(number: int, first: str, lines: Iterator[tuple[int, str]]) -> Iterator[tuple[int, Any]]:
    """Parse the rest of a file as one text, since the value on its first line goes on in the next."""
    text = io.StringIO()
    text.write(first)
    _, second = next(lines, (0, ""))
    if first.startswith('{"') and second.startswith('{"') and not first.rstrip().endswith(("[", ",")):
        return _parse(first.rstrip(), number)  # JSON Lines whose first line was cut: the fault is there.
    text.write(second)
    text.writelines(line for _, line in lines)
    return _parse(text.getvalue().rstrip(), number)


def _parse(text: str, number: int) -> Iterator[tuple[int, Any]]:
    """The values that follow each other in a text, which starts on line `number`."""
    _require_room(text, number)
    line = number
    start = end = 0
    while found := _NOT_SPACE.search(text, end):
        line += text.count("\n", start, found.start())
        start = found.start()
        try:
            value, end = _DECODER.raw_decode(text, start)
        except json.JSONDecodeError as error:
            place = f"line {number + error.lineno - 1}, column {error.colno}"
            is_cut = error.pos >= len(text) or error.msg.startswith("Unterminated")
            cause = "it is cut short" if is_cut else error.msg.removesuffix(" at")
            raise NotJSONError(f"not valid JSON ({cause})", place, is_cut=is_cut) from None
        except RecursionError:
            raise UnreadableError(TOO_DEEP, f"line {line}") from None
        except MemoryError:
            raise TooLargeError("too large for this machine's memory; split it into several files") from None
        except (ValueError, ArithmeticError):
            raise UnreadableError("holds a number too large to read", f"line {line}") from None
        # Counting brackets is quick, and spares most values the walk.
        if text.count("{", start, end) + text.count("[", start, end) > MAX_DEPTH and _too_deep(value):
            raise UnreadableError(TOO_DEEP, f"line {line}")
        yield line, value


def _require_room(text: str, number: int) -> None:
    if is_too_dense(text):
        reason = f"holds so many small values that reading it would take over {MOST_GROWTH} times its size in memory"
        raise UnreadableError(reason, f"line {number}")


def _too_deep(value: Any) -> bool:
    level = [value] if type(value) in _CONTAINERS else []
    for _ in range(MAX_DEPTH):
        level = [
            child
            for parent in level
            for child in (parent if type(parent) is list else parent.values())
            if type(child) in _CONTAINERS
        ]
        if not level:
            return False
    return True
