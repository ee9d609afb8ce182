"""How the wording of a text has changed."""

import re

from loops.core.bounded_matcher import BoundedMatcher

_MOST_WORDS = 2000  # Past this, texts are compared line by line: difflib is quadratic.
_CONTEXT = 160  # Characters that are kept on each side of a change.


def changes_in_wording(old: str, new: str) -> list[tuple[str, str]]:
    """Pieces of text, each "same", "removed" or "added". A long stretch without a change is cut short."""
    if old == new:
        return []
    before, after = (re.findall(r"\s*\S+|\s+", text) for text in (old, new))
    if max(len(before), len(after)) > _MOST_WORDS:
        before, after = old.splitlines(keepends=True), new.splitlines(keepends=True)
    if max(len(before), len(after)) > _MOST_WORDS:
        return [("removed", old), ("added", new)]
    pieces: list[tuple[str, str]] = []
    matcher = BoundedMatcher([each.strip() for each in before], [each.strip() for each in after])
    for tag, old_start, old_end, new_start, new_end in matcher.get_opcodes():
        removed, added = "".join(before[old_start:old_end]), "".join(after[new_start:new_end])
        if tag != "equal":
            pieces.append(("same", re.split(r"\S", added or removed, maxsplit=1)[0]))  # The space before is no change.
            if removed.lstrip():
                pieces.append(("removed", removed.lstrip()))
            if added.lstrip():
                pieces.append(("added", added.lstrip()))
        else:
            is_long = len(added) > 3 * _CONTEXT
            pieces.append(("same", f"{added[:_CONTEXT]} … {added[-_CONTEXT:]}" if is_long else added))
    return pieces
