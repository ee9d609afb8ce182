"""The switch between stored text and masked text. `loops.masks` explains it, and turns it on."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, Protocol, TypeVar

from django.db.models import Model


class Screen(Protocol):
    """What stands between the rows and a page or document while it is being made."""

    def note(self, row: Model) -> None:
        """A task or a round has been read from the database."""

    def shown(self, row: Model, field: Any, stored: str) -> str:
        """What may be shown of a column's text."""


current: ContextVar[Screen | None] = ContextVar("screen", default=None)
_Row = TypeVar("_Row", bound=Model)


@contextmanager
def as_stored() -> Iterator[None]:
    """Inside this block or decorated function, rows give their real text. Never put it on a generator."""
    token = current.set(None)
    try:
        yield
    finally:
        current.reset(token)


def noted(row: _Row) -> _Row:
    if present := current.get():
        present.note(row)
    return row


def require_stored_text(doing: str) -> None:
    """Raise an error if text is being masked. It guards the places where masked text would do harm."""
    if current.get() is not None:
        raise RuntimeError(f"{doing} while text is masked for showing. Do it in a POST, or under `as_stored()`.")
