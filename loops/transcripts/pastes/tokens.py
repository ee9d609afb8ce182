"""What Python and JavaScript share. An unclosed string or comment matches to its end, so none is tried twice."""

STRING = (
    r'''(?<!\w)[bBrRuUfF]{0,2}(?:"""(?:[^"\\]++|\\.|"(?!""))*+(?:""")?|\'\'\'(?:[^'\\]++|\\.|'(?!''))*+(?:\'\'\')?'''
    r"""|"(?:[^"\\\n]++|\\.)*+"?|'(?:[^'\\\n]++|\\.)*+'?|`(?:[^`\\]++|\\.)*+`?)"""
)
COMMENT = r"//[^\n]*+|#[^\n]*+|/\*.*?(?:\*/|\Z)"


class Damage(ValueError):
    """Why a pasted value cannot be read, and at which offset in it."""

    def __init__(self, reason: str, at: int = 0) -> None:
        super().__init__(reason)
        self.at = at
