"""What Python and JavaScript share. An unclosed string or comment matches to its end, so none is tried twice."""

STRING = (
    r'''(?<!\w)[bBrRuUfF]{0,2}(?:"""(?:[^"\\]++|\\.|"(?!""))*+(?:""")?|\'\'\'(?:[^'\\]++|\\.|'(?!''))*+(?:\'\'\')?'''
    r"""|"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?|`(?:[^`\\]++|\\.)*+`?)"""
)
COMMENT = r"//[^\n]*+|#[^\n]*+|/\*.*?(?:\*/|\Z)"
MOST_DUMPS = 3  # One within another. Each doubles the backslashes, so a short paste could stand for an endless value.


class Damage(ValueError):
    """Why a pasted value cannot be read, and at which offset in it."""

    def __init__(self, reason: str, at: int = 0) -> None:
        super().__init__(reason)
        self.at = at


class OnlyCode(Damage):
    """A call that names its messages and does not give them."""
