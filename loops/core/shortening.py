"""An exception's text can be as large as whatever it quotes."""

MAX_TRACE = 20_000


def shortened(text: str, limit: int = MAX_TRACE) -> str:
    """Its start and its end. The cuts fall between words: a mask would not know half of a sensitive value."""
    if len(text) <= limit:
        return text
    start, end = text[: limit // 2], text[-(limit // 2) :]
    start, end = start.rpartition(" ")[0] or start, end.partition(" ")[2] or end
    return f"{start} [{len(text) - len(start) - len(end):,} characters left out] {end}"
