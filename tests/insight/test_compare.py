import re

from tests.support.bank import Bank
from tests.support.provider import call, propose
from tests.support.transcripts import calls, imported, result, user


def test_only_the_arguments_that_differ_are_marked(engine):
    def task(items, *more):
        made = calls(("a", "same", {}), ("b", "order", {"id": 1, "items": items}), *more)
        return imported(user("Hi."), made, result("a", "1"))

    one, other = task([{"n": 1}, "x"]), task([{"n": 2}, "x", "<y>"], ("c", "extra", {}))
    page = engine.client("developer").get(f"/tasks/{one.pk}/compare/", {"with": f"http://x/tasks/{other.pk}/"}).text
    assert re.findall("<mark[^>]*>(.*?)</mark>", page) == ["1", "2", "&quot;&lt;y&gt;&quot;"]
    assert re.search(r"2 of 3 calls differ\. They part at <a[^>]+>call 2<", page)
    assert "Only in B" in page


def test_a_long_comparison_opens_where_the_tasks_part(engine):
    one, other = (imported(*(calls((str(n), "t", {"n": n or end})) for n in range(150, -1, -1))) for end in (-1, -2))
    page = engine.client("developer").get(f"/tasks/{one.pk}/compare/?with={other.pk}").text
    assert (page.count("data-item"), "First divergence" in page) == (51, True)


def test_one_tasks_hidden_value_is_hidden_in_both(engine):
    engine.serve(*Bank(sensitive=["note"]).tools)
    one, other = imported(user("swordfish")), engine.run(propose(call("refund", {"note": "swordfish"})))
    assert "swordfish" not in engine.client("developer").get(f"/tasks/{one.pk}/compare/?with={other.pk}").text


def test_another_teams_task_is_neither_offered_nor_compared(engine):
    one, other = imported(user("Hi.")), imported(user("Payroll"), team="hr")
    page = engine.client("developer").get(f"/tasks/{one.pk}/compare/?with={other.pk}")
    assert (page.status_code, "Payroll" in page.text) == (404, False)
