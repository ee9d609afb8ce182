from itertools import combinations

from console.pages import navigation
from loops.core.vocabulary import Role
from loops.models import Account


def links_of(*roles, path="/"):
    return [link for entry in entries(*roles, path=path) for link in getattr(entry, "links", [entry])]


def entries(*roles, path="/"):
    return navigation.entries(Account(roles=list(roles)), path)


def test_everyone_has_a_short_navigation_that_loses_no_page():
    assert max(len(entries(role)) for role in Role) <= 5
    assert len(entries(*Role)) <= 7
    for one, other in combinations(Role, 2):
        assert set(links_of(one, other)) == {*links_of(one), *links_of(other)}


def test_a_few_links_are_not_folded_and_a_menu_shows_that_it_holds_the_page():
    assert entries("admin") == links_of("admin")
    assert [entry.label for entry in entries(*Role, path="/accounts/3/") if entry.current] == ["Admin"]


def test_each_link_opens_for_whoever_is_shown_it(engine):
    for role in Role:
        client = engine.client(role.value)
        assert {client.get(link.url).status_code for link in links_of(role)} == {200}
