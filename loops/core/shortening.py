"""Long text, cut down for a title or a traceback."""

MAX_TRACE = 20_000
TITLE_LENGTH = 200


def shortened(text: str, limit: int = MAX_TRACE) -> str:
    """Its start and its end. The cuts fall between words: a mask would not know half of a sensitive value."""
    if len(text) <= limit:
        return text
    start, end = text[: limit // 2], text[-(limit // 2) :]
    start, end = start.rpartition(" ")[0] or start, end.partition(" ")[2] or end
    return f"{start} [{len(text) - len(start) - len(end):,} characters left out] {end}"


def title_of(prompt: str) -> str:
    """On one line, and cut between words. A mask knows a sensitive value in that form too."""
    words = " ".join(prompt.split(maxsplit=TITLE_LENGTH)[:TITLE_LENGTH])
    return words if len(words) <= TITLE_LENGTH else (words[:TITLE_LENGTH].rpartition(" ")[0] or words[:40]) + "…"


def may_be_cut_title(text: str) -> bool:
    return text.endswith("…") and len(text) <= TITLE_LENGTH + 1
