"""Zero the unused middle of each page of a SQLite file.

A page of a table or an index has its header and its cell pointers at the start, and its cells at the end. When SQLite
moves rows to a neighbouring page, it leaves their old bytes in the gap between the two, even under `secure_delete`. No
SQL reaches the gap, and SQLite never reads it, so this writes zeros there itself. It changes no other byte, and a write
that is cut short therefore does no harm. The layout is that of https://www.sqlite.org/fileformat.html#b_tree_pages.
"""

import os
import struct
from collections.abc import Iterable
from pathlib import Path

# The length of a page's header, by its first byte: interior pages of an index and of a table, then their leaves.
_HEADER_BYTES = {2: 12, 5: 12, 10: 8, 13: 8}
# Any other kind of page starts with a page's number. Below this many pages, its first byte is none of those above.
_MOST_PAGES = 2**25
_PAGES_AT_ONCE = 32
# These are never closed. Closing any descriptor of a file drops all of the process's locks on it, SQLite's too.
_descriptors: dict[tuple[int, int], int] = {}


class DatabaseFile:
    """A SQLite file, opened beside SQLite. Its pages are counted from 0 here."""

    def __init__(self, path: str | Path) -> None:
        status = Path(path).stat()
        identity = status.st_dev, status.st_ino
        if identity not in _descriptors:
            _descriptors[identity] = os.open(path, os.O_RDWR)
        self._descriptor = _descriptors[identity]
        self._header = os.pread(self._descriptor, 100, 0)
        self._page_size = int.from_bytes(self._header[16:18])

    def has_known_layout(self) -> bool:
        """Whether a page's first byte tells its kind, and its gap is free to change.

        That holds unless the file is enormous, or someone has turned on auto-vacuum, checksums or the largest pages.
        """
        has_reserved_bytes = self._header[20] != 0
        has_auto_vacuum = any(self._header[52:56])
        if has_reserved_bytes or has_auto_vacuum or self._page_size < 512:
            return False
        return self._page_count() < _MOST_PAGES // 2  # The file may grow while it is being cleared.

    def pages_with_leftovers(self) -> list[int]:
        """The numbers of the pages whose gap holds anything but zeros. This only reads, and needs no lock."""
        size, found = self._page_size, []
        for first in range(0, self._page_count(), _PAGES_AT_ONCE):
            pages = os.pread(self._descriptor, _PAGES_AT_ONCE * size, first * size)
            for position in range(len(pages) // size):
                if _leftovers(pages[position * size : (position + 1) * size]):
                    found.append(first + position)
        return found

    def zero_gaps(self, pages: Iterable[int]) -> None:
        """Nothing else may write to the file meanwhile, or a gap could be filled between the read and the write."""
        for number in pages:
            offset = number * self._page_size
            if gap := _leftovers(os.pread(self._descriptor, self._page_size, offset)):
                os.pwrite(self._descriptor, bytes(len(gap)), offset + gap.start)

    def flush(self) -> None:
        os.fsync(self._descriptor)

    def _page_count(self) -> int:
        return os.fstat(self._descriptor).st_size // self._page_size


def _leftovers(page: bytes) -> range | None:
    """The page's gap, if it has one that holds anything but zeros."""
    if not page or page[0] not in _HEADER_BYTES:
        return None
    cells, end = struct.unpack_from(">HH", page, 3)
    start = _HEADER_BYTES[page[0]] + 2 * cells
    if start < end <= len(page) and page[start:end] != bytes(end - start):
        return range(start, end)
    return None
