import html
import re

import pytest

from loops import Budget
from loops.insight import indexer
from loops.insight.stats import tallies
from tests.support.bank import order_call, raises
from tests.support.pages import words
from tests.support.provider import answer, call, http_error, propose


def table(client):
    """Each row's figures, each with the address that it opens."""
    section = re.search(r'<section id="problems".*?</section>', client.get("/overview/").text, re.DOTALL)[0]
    rows = [re.findall(r'<td class="num">(.*?)</td>', row, re.DOTALL) for row in section.split("<tr>")[2:]]
    figure = re.compile(r'href="([^"]+)".*?value="(\d+)"', re.DOTALL)
    found = [[figure.search(cell) for cell in row] for row in rows]
    return [[(int(each[2]), html.unescape(each[1])) if each else (0, "") for each in row] for row in found], section


@pytest.mark.parametrize("is_indexed", [False, True])
def test_a_regression_shows_with_the_change_that_caused_it(engine, bank, is_indexed):
    engine.serve(*bank.tools, instructions="Look the order up once.", budget=Budget(retries=0))
    engine.run(propose(order_call()), answer("It is paid."))
    engine.serve(*bank.tools, instructions="Look the order up often.", budget=Budget(retries=0))
    engine.run(*[propose(order_call()) for _ in range(3)], answer("It costs 987654.32."))
    engine.run(propose(call("nothing", {})), http_error(500))
    bank.on_read = raises(RuntimeError())
    engine.run(propose(order_call()))
    if is_indexed:
        indexer.catch_up()
    client = engine.client("developer")
    rows, section = table(client)
    assert [[count for count, _ in row] for row in rows] == [[3, 1, 1, 1, 1, 1], [1, 0, 0, 0, 0, 0]]
    for count, url in (figure for row in rows for figure in row if figure[0]):
        assert client.get(url).text.count("data-item-link") == count
    changed = client.get(html.unescape(re.search(r'href="([^"]+)">What changed', section)[1]))
    assert "<del>once.</del><ins>often.</ins>" in changed.text


def test_endless_versions_do_not_make_a_days_total_grow(engine, bank, monkeypatch):
    monkeypatch.setattr(tallies, "_MOST_VERSIONS", 2)
    for name in "ABCD":
        engine.serve(*bank.tools, instructions=f"Serve {name}.")
        engine.run()
    indexer.catch_up()
    client = engine.client("developer")
    rows, _ = table(client)
    assert sorted(row[0][0] for row in rows) == [1, 1, 2]
    assert [client.get(row[0][1]).text.count("data-item-link") for row in rows] == [row[0][0] for row in rows]
    assert "Many others" in words(client.get("/overview/"))
