"""A parsed value takes far more memory than its text: `0.5,` is 4 bytes in a file, and over 100 once it is read."""

import re

MOST_GROWTH = 16  # Times the text's length.
ALWAYS_FITS = 32_000_000
_BYTES = {b",": 36, b'"': 12, b".": 76, b"0e": 76, b"{": 150, b"[": 80}  # About what each sign of a value costs.
_ONE_EXPONENT = bytes.maketrans(b"123456789E", b"000000000e")
_PIECE = 1 << 20
_STRING = r'"(?:[^"\\]++|\\.)*+"'
_UP_TO_A_LONG_STRING = re.compile(rf'(?:[^"]++|"(?:[^"\\]|\\.){{0,32}}+")*+({_STRING})', re.DOTALL)


def is_too_dense(text: str) -> bool:
    """Judged without parsing, so that the answer itself takes no memory."""
    allowed = max(MOST_GROWTH * len(text), ALWAYS_FITS)
    if len(text) * max(_BYTES.values()) <= allowed:
        return False
    needed, position = _cost(text, 0, len(text)), 0
    while needed > allowed and (found := _UP_TO_A_LONG_STRING.match(text, position)):
        needed, position = needed - _cost(text, *found.span(1)), found.end()  # Signs inside a string are only text.
    return needed > allowed


def _cost(text: str, start: int, end: int) -> int:
    pieces = (text[at : min(at + _PIECE, end)].encode("ascii", "ignore") for at in range(start, end, _PIECE))
    plain = (piece.translate(_ONE_EXPONENT) for piece in pieces)
    return sum(size * piece.count(sign) for piece in plain for sign, size in _BYTES.items())
