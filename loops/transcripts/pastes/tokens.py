"""What the readers of Python and JavaScript share: the patterns of strings and comments, and their errors.

An unclosed string or comment matches as far as it goes, so that no part of the text is tried twice.
"""

STRING = (
    r'''(?<!\w)[bBrRuUfF]{0,2}(?:"""(?:[^"\\]++|\\.|"(?!""))*+(?:""")?|\'\'\'(?:[^'\\]++|\\.|'(?!''))*+(?:\'\'\')?'''
    r"""|"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?|`(?:[^`\\]++|\\.)*+`?)"""
)
COMMENT = r"//[^\n]*+|#[^\n]*+|/\*.*?(?:\*/|\Z)"
# How deeply calls of `dumps` may nest. Each doubles the backslashes, so a short paste could stand for an endless value.
MOST_DUMPS = 3


class Damage(ValueError):
    """Why a pasted value cannot be read, and at which offset in it."""

    def __init__(self, reason: str, at: int = 0) -> None:
        super().__init__(reason)
        self.at = at


class OnlyCode(Damage):
    """A call that names its messages and does not give them."""
