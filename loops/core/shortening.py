"""Long text, cut down for a title, an error or a traceback.

Each cut leaves a mark, beside which a mask looks for a part of a value that it knows. It also falls between words, and
never between a number's groups, so that it leaves no part of a secret that the mask has yet to learn.
"""

import re

MAX_TRACE = 20_000
TITLE_LENGTH = 200
LEFT_OUT = r" \[[0-9,]+ characters left out\] "  # The mark that `shortened` leaves, as a pattern.
_LONGEST_WORD = 200  # What is longer is cut in two, or text with no spaces would be lost whole.
_FIRST_WORD = re.compile(rf"(?:\S|(?<=\d) (?=\d)){{0,{_LONGEST_WORD}}}+\s")


def shortened(text: str, limit: int = MAX_TRACE) -> str:
    """Keep the start and the end of a long text, and say how much is left out between them."""
    if len(text) <= limit:
        return text
    start, end = _up_to_a_word(text, limit // 2), _from_a_word(text, len(text) - limit // 2)
    return f"{start} [{len(text) - len(start) - len(end):,} characters left out] {end}"


def beginning_of(text: str, limit: int) -> str:
    """Keep at most `limit` characters of a text, the ellipsis included."""
    return text if len(text) <= limit else _up_to_a_word(text, limit - 1) + "…"


def title_of(prompt: str) -> str:
    """Make a title of one line from the beginning of a prompt."""
    return beginning_of(" ".join(prompt.split(maxsplit=TITLE_LENGTH)[:TITLE_LENGTH]), TITLE_LENGTH)


def _up_to_a_word(text: str, length: int) -> str:
    """Keep at most `length` characters, less the last word. This is `_from_a_word` on the reversed text."""
    return _from_a_word(text[: length + 1][::-1], 1)[::-1]


def _from_a_word(text: str, start: int) -> str:
    """Keep what follows `start`, less its first word, which may be the rest of a longer one."""
    word = _FIRST_WORD.match(text, start)
    return text[word.end() if word else start :]
