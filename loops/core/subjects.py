"""The keys by which writes are known to be about the same thing. They are stored, so their formulas may not change."""

import unicodedata
from typing import Any

from loops.core import jsontext
from loops.core.digests import digest
from loops.core.sameness import repeat_form


def subject_key(name: str, value: Any) -> str:
    """Make the key of a write's subject. Case and outer spaces do not count, as they seldom do to a payment service."""
    return _key([name, _folded(value)])


def repeat_key(tool: str, about: Any) -> str:
    """Make the key that a write shares with its repeats. `about` is its subject key, or else its arguments."""
    return _key([tool, about])


def refolded(tool: str, arguments: str, exact_subject_key: str) -> tuple[str, str] | None:
    """Today's two keys for a write whose keys were made from its subject as it was spelled, as in format version 2.

    The subject's name was not stored, so each argument is tried. Nor did version 1 store what a validator made of it,
    so the usual ways of tidying an id are tried too. None if nothing fits.
    """
    for name, value in jsontext.loads(arguments or "{}").items():
        tidied = [value.strip(), value.strip().upper(), value.strip().lower()] if isinstance(value, str) else []
        if any(_key([name, spelling]) == exact_subject_key for spelling in [value, *tidied]):
            key = subject_key(name, value)
            return key, repeat_key(tool, key)
    return None


def _key(parts: list[Any]) -> str:
    return digest(repeat_form(parts))


def _folded(value: Any) -> Any:
    if isinstance(value, dict):
        return {name: _folded(item) for name, item in value.items()}
    if isinstance(value, list):
        return [_folded(item) for item in value]
    if isinstance(value, str):
        # Folding the case can leave a text that is not in normal form, so it is normalised before and after.
        return unicodedata.normalize("NFKC", unicodedata.normalize("NFKC", value).casefold()).strip()
    return value
