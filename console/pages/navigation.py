"""The links at the top of every page. Each account gets those that its roles open."""

from dataclasses import dataclass, field

from django.urls import reverse

from loops.models import Account, Right

# Each page's URL name and label, the rights of which any one shows it, and the menu that it folds into.
_PAGES = (
    ("tasks", "Tasks", [Right.READ], ""),
    ("approvals", "Approvals", [Right.DECIDE], ""),
    ("audit", "Audit", [Right.AUDIT], ""),
    ("search", "Search", [Right.READ], ""),
    ("agents", "Agents", [Right.READ, Right.MANAGE], ""),
    ("overview", "Overview", [Right.DEBUG], "Develop"),
    ("evals", "Evals", [Right.DEBUG], "Develop"),
    ("import", "Import", [Right.DEBUG], "Develop"),
    ("accounts", "Accounts", [Right.MANAGE], "Admin"),
    ("deliveries", "Deliveries", [Right.MANAGE], "Admin"),
    ("system", "System", [Right.MANAGE], "Admin"),
)
MOST_UNFOLDED = 5


@dataclass(frozen=True)
class Link:
    name: str
    label: str
    url: str
    current: bool


@dataclass
class Menu:
    label: str
    links: list[Link] = field(default_factory=list)

    @property
    def current(self) -> bool:
        return any(link.current for link in self.links)


def entries(account: Account, path: str) -> list[Link | Menu]:
    """Return the account's links and menus. A menu costs a click, so links are folded only if there are many."""
    links = []
    for name, label, rights, menu in _PAGES:
        if any(account.may(right) for right in rights):
            url = reverse(name)
            links.append((Link(name, label, url, current=path.startswith(url)), menu))
    unfolded: list[Link] = []
    menus: dict[str, Menu] = {}
    for link, menu in links:
        if menu and len(links) > MOST_UNFOLDED:
            menus.setdefault(menu, Menu(menu)).links.append(link)
        else:
            unfolded.append(link)
    return [*unfolded, *menus.values()]
