"""The address from which a page fetches its banners: `{% load open_page %}`."""

from urllib.parse import urlencode

from django import template
from django.urls import reverse

from console.pages import open_page
from loops.models import Operation, Task

register = template.Library()

# These pages quote many tasks, and do not name them in their context.
_QUOTING_MANY = frozenset(
    {
        *("overview", "overview_tasks", "overview_calls", "overview_writes", "overview_changes"),
        *("suite", "suite_add", "case", "eval_run", "audit", "audit_exceptions", "audit_sample"),
    }
)


@register.simple_tag(takes_context=True)
def banners_url(context: template.Context) -> str:
    """Name the tasks that the page shows. It finds them under the names that views give them in a context."""
    request = context["request"]
    if request.path == reverse("banners"):  # The basis stays that of the page which is asking.
        return request.get_full_path()
    shown = [context.get(name) for name in ("task", "operation")]
    shown += [row["task"] for name in ("hits", "sides") for row in context.get(name) or ()]
    tasks = [each.task if isinstance(each, Operation) else each for each in shown]
    query = open_page.basis(request.user, (task for task in tasks if isinstance(task, Task)))
    if request.resolver_match and request.resolver_match.url_name in _QUOTING_MANY:
        query["erasure"] = open_page.last_erasure()
    if context.get("shows_switch"):
        query["shows_switch"] = "1"
    return f"{reverse('banners')}?{urlencode(query, doseq=True)}"
