"""Lists are paged by id, so a page never skips or repeats an item while others are added."""

from collections.abc import Callable
from typing import Annotated, Any

from django.db.models import QuerySet
from pydantic import Field

PAGE_SIZE = 100
Name = Annotated[str, Field(pattern=r"^[^\x00]*$")]  # PostgreSQL cannot even compare a NUL.


def page(ordered: QuerySet, document: Callable[[Any], dict[str, Any]]) -> dict[str, Any]:
    return page_of(ordered, lambda items: [document(item) for item in items])


def page_of(ordered: QuerySet, documents: Callable[[list[Any]], list[dict[str, Any]]]) -> dict[str, Any]:
    """Like `page`, for documents that are cheaper to make all at once."""
    items = list(ordered[: PAGE_SIZE + 1])
    cursor = items[PAGE_SIZE - 1].pk if len(items) > PAGE_SIZE else None
    return {"items": documents(items[:PAGE_SIZE]), "next": cursor}
