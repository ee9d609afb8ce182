"""Tell whether a JSON text would take too much memory once it is parsed.

A parsed value takes far more memory than its text: `0.5,` is 4 bytes in a file, and over 100 once it is read. So a
limit on a file's size is not enough. The memory is estimated by counting the signs of values, such as commas.
"""

import re

MOST_GROWTH = 16  # Times the text's length.
ALWAYS_FITS = 32_000_000  # This many bytes are allowed however short the text is.
_BYTES = {b",": 36, b'"': 12, b".": 76, b"0e": 76, b"{": 150, b"[": 80}  # About what each sign of a value costs.
_ONE_EXPONENT = bytes.maketrans(b"123456789E", b"000000000e")
_PIECE = 1 << 20
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_UP_TO_A_LONG_STRING = re.compile(rf'(?:[^"]++|"(?:[^"\\]|\\.){{0,32}}+")*+({_STRING})', re.DOTALL)


def is_too_dense(text: str) -> bool:
    """Judge the text without parsing it, so that the answer itself takes no memory."""
    allowed = max(MOST_GROWTH * len(text), ALWAYS_FITS)
    if len(text) * max(_BYTES.values()) <= allowed:
        return False
    needed = _cost(text, 0, len(text))
    position = 0
    # Signs inside a string are only text, so long strings are taken off until the rest fits.
    while needed > allowed:
        found = _UP_TO_A_LONG_STRING.match(text, position)
        if found is None:
            break
        needed -= _cost(text, *found.span(1))
        position = found.end()
    return needed > allowed


def _cost(text: str, start: int, end: int) -> int:
    total = 0
    for at in range(start, end, _PIECE):
        piece = text[at : min(at + _PIECE, end)].encode("ascii", "ignore").translate(_ONE_EXPONENT)
        total += sum(size * piece.count(sign) for sign, size in _BYTES.items())
    return total
