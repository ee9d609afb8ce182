"""Find the header and the rows of a CSV file, as people and spreadsheets save it."""

import csv
import io
import unicodedata
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass
from itertools import islice, zip_longest
from typing import TextIO

from charset_normalizer import from_bytes

from loops.audit.statements import amounts

MOST_BYTES = 100_000_000
_ENCODINGS = ["utf_8", "utf_16", "cp1252"]
_DELIMITERS = "\t;,"
_HEADER_WITHIN = 100  # Rows from the top, not counting empty ones.
_MOST_NAMES_SHOWN = 30


class Unreadable(Exception):
    """The statement cannot be checked. The message names the cause."""


@dataclass(frozen=True)
class _Header:
    """A row near the top that may be the header, if the file has this delimiter."""

    delimiter: str
    names: list[str]
    last_line: int
    # Whether it holds several names and no amount, how many cells are filled, and whether the next row has an amount.
    likelihood: tuple[bool, int, bool]

    def has(self, name: str) -> bool:
        return _plain(name) in map(_plain, self.names)

    def rank(self, wanted: Sequence[str]) -> tuple[int, ...]:
        """Return a key by which the likeliest header sorts last.

        Of rows that have all the wanted columns the first wins, since whatever stands above a header is not read.
        """
        found = sum(map(self.has, wanted))
        has_only_names, *rest = self.likelihood
        earliness = -self.last_line if wanted and found == len(wanted) else 0
        return (found, has_only_names, earliness, *rest)


class Table:
    """A CSV file's header and rows.

    `wanted` names the columns that will be read. The header is the row that has them, so a title may stand above it.
    """

    def __init__(self, content: bytes, wanted: Sequence[str] = ()) -> None:
        if len(content) > MOST_BYTES:
            raise Unreadable(f"The file has more than {MOST_BYTES // 1_000_000} MB. Check it a month at a time.")
        self._content = content
        self._encoding = _encoding_of(content)
        headers = [header for delimiter in _DELIMITERS for header in self._possible_headers(delimiter)]
        if not headers:
            raise Unreadable("The file has no rows.")
        self._header = max(headers, key=lambda header: header.rank(wanted))
        self.names = [name for name in self._header.names if name]
        if absent := [name for name in dict.fromkeys(wanted) if not self._header.has(name)]:
            present = ", ".join(repr(name[:60]) for name in self.names[:_MOST_NAMES_SHOWN])
            raise Unreadable(f"The file has no column {' and no '.join(map(repr, absent))}. It has {present}.")

    def position(self, name: str) -> int:
        alike = [at for at, each in enumerate(self._header.names) if _plain(each) == _plain(name)]
        exact = [at for at in alike if self._header.names[at] == name]
        if len(exact or alike) > 1:
            raise Unreadable(f"The file has two columns called {name!r}. Rename one of them.")
        return (exact or alike)[0]

    def rows(self) -> Iterator[tuple[int, list[str]]]:
        """Each row below the header, with the number of the line on which it starts."""
        width = len(self._header.names)
        above = self._header.last_line
        lines = islice(self._text(), above, None)
        # The reader is strict, because a quotation mark that is never closed would hide all the rows after it.
        reader = csv.reader(lines, delimiter=self._header.delimiter, skipinitialspace=True, strict=True)
        line = above + 1
        try:
            for row in reader:
                cells = _trimmed(row)
                if any(cells[width:]):
                    raise Unreadable(
                        f"Line {line} has more cells than the header, so its columns cannot be told apart. "
                        f"Put quotation marks round each cell that holds {self._header.delimiter!r}."
                    )
                if any(cells) and cells != self._header.names:  # A long statement may repeat its header on each page.
                    yield line, cells + [""] * (width - len(cells))
                line = above + reader.line_num + 1
        except csv.Error as error:
            raise Unreadable(f"Line {line} is not CSV ({error}). Check its quotation marks.") from None

    def _text(self) -> TextIO:
        return io.TextIOWrapper(io.BytesIO(self._content), self._encoding, newline="")

    def _possible_headers(self, delimiter: str) -> Iterator[_Header]:
        """Yield each row near the top as a possible header, supposing that the file has this delimiter.

        A likely header has no amounts, has more cells than a title, and stands above a row that has an amount.
        """
        reader = csv.reader(self._text(), delimiter=delimiter, skipinitialspace=True)
        top: list[tuple[list[str], int]] = []
        with suppress(csv.Error):  # `rows` says what is wrong, if this turns out to be the delimiter.
            for cells in islice(filter(any, map(_trimmed, reader)), _HEADER_WITHIN):
                top.append((cells, reader.line_num))
        with_amount = [any(map(amounts.is_amount, cells)) for cells, _ in top]
        for (cells, last_line), has_amount, next_has_amount in zip_longest(top, with_amount, with_amount[1:]):
            filled = sum(map(bool, cells))
            likelihood = (filled > 1 and not has_amount, filled, bool(next_has_amount))
            yield _Header(delimiter, cells, last_line, likelihood)


def folded(name: str) -> str:
    """Return the name as people compare names, without regard to case, width and the number of spaces."""
    return " ".join(unicodedata.normalize("NFKC", name).casefold().split())


def _plain(name: str) -> str:
    """A column's name, such that `refund_id` is also `Refund ID`."""
    return folded(name.replace("_", " "))


def _trimmed(cells: Iterable[str]) -> list[str]:
    return [cell.strip() for cell in cells]


def _encoding_of(content: bytes) -> str:
    # The first that fits is taken. The library's own ranking can take a short UTF-8 file for Windows-1252.
    fitting = from_bytes(content, cp_isolation=_ENCODINGS, threshold=100, preemptive_behaviour=False)
    match = min(fitting, key=lambda each: _ENCODINGS.index(each.encoding), default=None)
    if match is None or "\x00" in str(match):
        raise Unreadable("The file is not text in UTF-8, UTF-16 or Windows-1252. Save it as CSV.")
    return "utf_8_sig" if match.encoding == "utf_8" else match.encoding
