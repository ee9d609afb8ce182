"""`{% load edits %}`: an edit, shown the same way in the inbox, on the task and on the receipt."""

from typing import Any

from django import template

from console.pages.approvals.edits import changes_between
from loops.core.masking import Mask

register = template.Library()


@register.inclusion_tag("components/edits.html")
def changed_fields(before: str, after: str, mask: Mask) -> dict[str, Any]:
    """Takes the two JSON texts unmasked: a hidden value may be what changed."""
    return {"changes": changes_between(before, after, mask)}
