"""Server-sent events. Lines end at CR and LF alone: JSON may hold U+2028 and its kin unescaped."""

import codecs
from collections.abc import Iterator

from loops.providers.shapes import check_size


class Events:
    """Takes a stream's bytes, cut anywhere, and gives the data of each event that they complete."""

    def __init__(self) -> None:
        self._line = bytearray()
        self._data = bytearray()
        self._after_cr = False

    def feed(self, piece: bytes) -> Iterator[bytes]:
        if not piece:
            return
        lines = (piece.removeprefix(b"\n") if self._after_cr else piece).splitlines(keepends=True)
        self._after_cr = piece.endswith(b"\r")
        for line in lines:
            self._line += line
            check_size(len(self._line) + len(self._data))
            if line.endswith((b"\r", b"\n")) and not self._take_line() and (data := self.rest()):
                yield data

    def rest(self) -> bytes:
        """The data of the open event. At the end of a stream it may have been cut short."""
        self._take_line()
        data = bytes(self._data).strip()
        self._data.clear()
        return data

    def _take_line(self) -> bytes:
        line = bytes(self._line).rstrip(b"\r\n").removeprefix(codecs.BOM_UTF8)
        self._line.clear()
        if line.startswith(b"data:"):
            self._data += line[5:] + b"\n"
        return line
