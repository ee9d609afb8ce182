"""Other people's text, for a terminal."""

import sys


def printable(text: str, keep: str = "") -> str:
    """Spell out what could steer the terminal, and what its encoding cannot hold."""
    if not text.isprintable():
        text = "".join(each if each.isprintable() or each in keep else ascii(each)[1:-1] for each in text)
    encoding = sys.stdout.encoding or "utf-8"
    return text.encode(encoding, "backslashreplace").decode(encoding)
