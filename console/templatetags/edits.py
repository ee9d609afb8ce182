"""`{% load edits %}`: an edit, shown the same way in the inbox, on the task and on the receipt."""

from typing import Any

from django import template

from console.pages.approvals.edits import changes_between
from loops import masks
from loops.models.operations import Terms

register = template.Library()


@register.inclusion_tag("components/edits.html")
def changed_fields(before: Terms, after: Terms) -> dict[str, Any]:
    """Show what an edit changed. The stored arguments are compared, since a hidden value may be what changed."""
    mask = masks.mask_of(after)
    with masks.as_stored():
        return {"changes": changes_between(before.arguments, after.arguments, mask)}
