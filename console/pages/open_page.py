"""How any open page follows a change of access, and the erasure of what it shows.

Every page has the banners, which are fetched again after either. Their address says on what basis the page was made.
If that no longer holds, the answer has the browser load the whole page again.
"""

from collections.abc import Iterable

from django.db.models import Max
from django.http import QueryDict

from loops.audit.models import Entry
from loops.core.digests import digest
from loops.models import Account, Task

_MOST_TASKS = 100


def basis(account: Account, tasks: Iterable[Task]) -> dict[str, str | list[str]]:
    """Return the query that `is_outdated` reads, for a page that shows this account the content of these tasks."""
    return {"access": _access_of(account), "task": [task.pk for task in tasks if not task.erased_at][:_MOST_TASKS]}


def last_erasure() -> str:
    """The basis of a page that quotes too many tasks to name them. It is loaded again after any erasure."""
    return str(Entry.objects.filter(kind="task.erase").aggregate(last=Max("number", default=0))["last"])


def is_outdated(account: Account, query: QueryDict) -> bool:
    if "access" in query and query["access"] != _access_of(account):
        return True
    if "erasure" in query and query["erasure"] != last_erasure():
        return True
    ids = [given for given in query.getlist("task")[:_MOST_TASKS] if given.isidentifier()]
    return Task.objects.visible_to(account).filter(pk__in=ids, erased_at__isnull=False).exists()


def _access_of(account: Account) -> str:
    """The name is part of it, because someone else may have signed in on another tab."""
    return digest([account.username, sorted(account.roles), sorted(account.teams), sorted(account.groups)])[:16]
