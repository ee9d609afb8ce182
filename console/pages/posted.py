"""Reading what a browser posts."""


def as_typed(text: str) -> str:
    """Return a form's text with the line breaks that were typed. A browser sends each of them as CR LF."""
    return text.replace("\r\n", "\n")
