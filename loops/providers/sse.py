"""Split a stream of server-sent events.

The splitter is our own for three reasons. It is fed bytes, so the same code serves a provider's socket and a recorded
stream, with no HTTP client's response to read from. It checks the size limit before a line has ended, so an endless
line cannot fill the memory. And it ends lines only at CR and LF, whereas splitters that use `str.splitlines` also end
them at U+2028 and others, which JSON may hold unescaped.
"""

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
        ends_with_cr = piece.endswith(b"\r")
        if self._after_cr:  # A CRLF may have been cut in two, and its LF must not count as a blank line.
            piece = piece.removeprefix(b"\n")
        self._after_cr = ends_with_cr
        for part in piece.splitlines(keepends=True):
            self._line += part
            check_size(len(self._line) + len(self._data))
            if not part.endswith((b"\r", b"\n")):
                continue
            line = self._take_line()
            if not line:  # A blank line ends the event.
                data = self.rest()
                if data:
                    yield data

    def rest(self) -> bytes:
        """Take the data of the event that is still open. At the end of a stream it may have been cut short."""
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
