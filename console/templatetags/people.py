"""Who asked for something: `{% load people %}`."""

from django import template

from loops.models import Account
from loops.models.tasks import name_mark

register = template.Library()


@register.inclusion_tag("components/on_behalf_of.html")
def on_behalf_of(name: str) -> dict[str, object]:
    """Add ", for dana" after the account that acted.

    A name that belongs to no account is marked, because it bars nobody from approving.
    """
    accounts = Account.objects.values_list("username", flat=True)
    is_known = not name or accounts.filter(username=name).exists() or name_mark(name) in map(name_mark, accounts)
    return {"name": name, "is_known": is_known}
