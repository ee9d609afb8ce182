"""How an entry is written down and linked to the one before it. docs/audit-format.md is the contract."""

import hashlib
import hmac
import json
from datetime import UTC, datetime
from typing import Any, NamedTuple


def stamp(moment: datetime | None) -> str | None:
    """Write a time in UTC at a fixed width, so that times sort as text."""
    return None if moment is None else moment.astimezone(UTC).isoformat(timespec="microseconds")[:-6] + "Z"


def _as_json(value: Any) -> str | None:
    if isinstance(value, datetime):
        return stamp(value)
    raise TypeError(f"{type(value).__name__} has no place in the log")


canonical = json.JSONEncoder(separators=(",", ":"), sort_keys=True, default=_as_json).encode


def sha256(text: str) -> str:
    return hashlib.sha256(text.encode()).hexdigest()


def keyed(key: str, text: str) -> str:
    """Return the text's HMAC. Without the key, nobody can test a guess of the text against it."""
    return hmac.new(key.encode(), text.encode(errors="surrogatepass"), "sha256").hexdigest()


class Link(NamedTuple):
    """All of an entry's columns except its digest."""

    number: int
    time: str
    kind: str
    actor: str
    credential: str
    task: str
    operation: str
    facts: str

    def line(self, previous: str) -> str:
        """Write the entry as one line of JSON. Its digest is the SHA-256 of this line, which a bundle carries as it is.

        The facts are already JSON text. They are put in unparsed, so that they are hashed exactly as they are stored.
        """
        head = {**self._asdict(), "previous": previous}
        facts = head.pop("facts")
        return f'{canonical(head)[:-1]},"facts":{facts}}}'
