import re

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from console.templatetags._markdown import TooCostly, render
from tests.support.bank import Bank, order_call
from tests.support.provider import answer, call, propose

ALLOWED = {"p", "br", "strong", "em", "s", "code", "pre", "ul", "ol", "li", "blockquote", "hr", "a", "span", "mark"}
ALLOWED |= {"table", "thead", "tbody", "tr", "th", "td"}
BITS = [*"*_`[]()<>!#|-:\"'\n &\\\ufdd0\ud800", "```", "https://a.example/", "javascript:x", "<img src=x>", "1. ", "x"]


def html(text):
    return render([(text, False)])


def test_an_answer_is_formatted_and_its_unsupported_numbers_stay_marked(engine, bank):
    task = engine.run(propose(order_call()), answer("Your order:\n\n- costs **$7,351.20**\n- is <b>late</b>"))
    page = engine.client("operator").get(f"/tasks/{task.pk}/").text
    assert re.search(r"<li>costs <strong>\$?<mark[^>]*>\$?7,351.20</mark></strong></li>", page)
    assert "&lt;b&gt;late&lt;/b&gt;" in page


def test_what_is_being_approved_stays_literal(engine, bank):
    task = engine.run(propose(call("refund", {"order_id": "A1", "amount": 1, "note": "**all** of it"})))
    for address in (f"/tasks/{task.pk}/", f"/approvals/{task.operations.get().pk}/"):
        assert "**all** of it" in engine.client("approver").get(address).text


def test_markdowns_escapes_do_not_spell_out_a_masked_value(engine):
    engine.serve(*Bank(sensitive=["order_id"]).tools)
    task = engine.run(propose(order_call("jane_doe@example.com")), answer(r"Sent to jane\_doe@example.com"))
    assert "doe@example.com" not in engine.client("operator").get(f"/tasks/{task.pk}/").text


def test_a_link_shows_where_it_leads_and_an_image_is_only_a_link():
    link = '<a href="https://a.example/x" rel="noreferrer nofollow">bank</a> <span class="muted">(a.example)</span>'
    assert html("[bank](https://a.example/x)") == f"<p>{link}</p>\n"
    assert html("![bank](https://a.example/x)") == f"<p>!{link}</p>\n"
    assert render([("[bank](https://a.example/", False), ("x", True), (")", False)]) == f"<p>{link}</p>\n"


@pytest.mark.parametrize(
    "to", ["javascript:alert(1)", "data:image/png;base64,AA", "/logout/", "https://a@b.example", "mailto://[a:b]/x"]
)
def test_other_links_stay_text(to):
    assert html(f"[here]({to})") == f"<p>[here]({to})</p>\n"


@settings(derandomize=True, deadline=None, database=None, max_examples=200)
@given(st.lists(st.tuples(st.lists(st.sampled_from(BITS), max_size=12).map("".join), st.booleans()), max_size=4))
def test_no_text_brings_a_tag_or_an_attribute_of_its_own(pieces):
    shown = render(pieces)
    tags = re.findall(r"<(\w+)([^>]*)>", shown.encode().decode())
    assert {name for name, _ in tags} <= ALLOWED
    attributes = {name for _, rest in tags for name in re.findall(r'(\w+)="[^"]*"', rest)}
    assert attributes <= {"href", "rel", "class", "title", "start"}
    assert shown.count("<mark") == shown.count("</mark>")


COSTLY = {
    "wide tables": ("|a" * 255 + "\n" + "|-" * 255 + "\n" + "b\n" * 255 + "\n") * 5,
    "lazy quotes": ">" * 80 + "a\n" + "b\n" * 3000,
    "deep quotes": ">" * 200 + " the end",
}


@pytest.mark.parametrize("kind", COSTLY)
def test_markdown_that_costs_far_more_than_its_length_is_shown_as_written(engine, bank, kind):
    with pytest.raises(TooCostly):
        html(COSTLY[kind])
    page = engine.client("operator").get(f"/tasks/{engine.run(answer(COSTLY[kind])).pk}/").text
    assert COSTLY[kind].strip().replace(">", "&gt;") in page


def test_the_densest_honest_table_is_formatted():
    assert html("|a" * 20 + "|\n" + "|-" * 20 + "|\n" + ("|1" * 20 + "|\n") * 100).count("<td>") == 2000
