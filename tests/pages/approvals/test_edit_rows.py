"""Lists as rows, errors in plain words and in one pass, and an edit shown as what it changed."""

import html
import json
import re
from decimal import Decimal
from typing import Annotated

import pytest
from playwright.sync_api import expect
from pydantic import BaseModel, Field, field_validator

from console.pages.approvals import error_wording
from console.pages.approvals.edits import changes_between
from loops import write_tool
from loops.actions import decisions
from loops.core.masking import HIDDEN, Mask
from loops.models import Operation
from loops.tools.validation import SchemaCheck
from tests.support.forms import submitted
from tests.support.pages import assert_accessible, words
from tests.support.provider import call, propose
from tests.support.web import live_server  # noqa: F401


class Item(BaseModel):
    sku: Annotated[str, Field(pattern=r"^[A-Z]-[0-9]{3}$")]
    quantity: Annotated[int, Field(ge=1)] = 1
    serial: str = ""

    @field_validator("sku")
    @classmethod
    def is_sold(cls, sku):
        if sku.startswith("X"):
            raise ValueError("we no longer sell this")
        return sku


@write_tool(subject="order_id", sensitive=["serial"])
def resend(
    order_id: str,
    items: Annotated[list[Item], Field(min_length=1)],
    zip_code: Annotated[str, Field(pattern="^[0-9]{5}$")],
    fee: Annotated[Decimal, Field(ge=0, decimal_places=2)],
    tags: list[str] | None = None,
) -> None:
    """Send items again."""


ITEMS = [{"sku": f"{letter}-100", "quantity": 2, "serial": f"secret-{letter}"} for letter in "ABC"]
GIVEN = {"order_id": "A1", "items": ITEMS, "zip_code": "12345", "fee": 0, "tags": None}


class Editing:
    """The form as a browser without script sends it."""

    def __init__(self, engine, given=GIVEN):
        engine.serve(resend)
        self.operation = engine.run(propose(call("resend", given))).operations.get()
        self.client, self.url = engine.client("sam", "approver"), f"/approvals/{self.operation.pk}/edit/"
        self.page = self.client.get(self.url)

    def send(self, typed=(), **button):
        form = submitted(self.page.text, "/edit/") | {f"arg.{name}": text for name, text in dict(typed).items()}
        self.page = self.client.post(self.url, form | button, follow=True)
        return self.page

    @property
    def errors(self):
        found = re.findall(r'<p id="arg\.([^"]*):\w+" class="error">([^<]*)', self.page.text)
        return {name: html.unescape(error) for name, error in found}

    @property
    def stored(self):
        return json.loads(Operation.objects.get().arguments)


def test_rows_come_and_go_and_each_keeps_its_hidden_value(engine):
    editing = Editing(engine)
    editing.send({"items.2.quantity": "5"}, remove="arg.items.0")
    editing.send(add="arg.items")
    assert re.search(r'<input id="arg.items.new1.sku"[^>]*autofocus', editing.page.text)
    editing.send({"items.new1.sku": "D-400"}, add="arg.tags")
    assert ("secret-" in editing.page.text, editing.stored) == (False, GIVEN)
    shown = words(editing.send({"tags.new1": "gift"}))
    added = {"sku": "D-400", "quantity": 1, "serial": ""}
    assert editing.stored == GIVEN | {"items": [ITEMS[1], ITEMS[2] | {"quantity": 5}, added], "tags": ["gift"]}
    assert (
        f"Items › Former row 1 Removed Sku: A-100, Quantity: 2, Serial: {HIDDEN} Items › Row 2 › Quantity 2 → 5"
        in shown
    )
    assert ("Items › Row 3 Added Sku: D-400" in shown, "secret-" in shown) == (True, False)


def test_every_kind_of_error_shows_at_once_and_by_its_field(engine):
    editing = Editing(engine)
    editing.send(remove="arg.items.0")
    for name in ("items", "items", "tags"):
        editing.send(add=f"arg.{name}")
    typed = {"items.1.quantity": "two", "items.2.sku": "X-100", "zip_code": "1234", "fee": "0.123"}
    assert editing.send(typed | {"items.new1.sku": "d4", "items.new1.quantity": "0"}).status_code == 422
    assert editing.errors == {
        "items.1.quantity": "Write a whole number in plain digits, like 1250: no commas, points, spaces or symbols.",
        "items.2.sku": "We no longer sell this.",
        "items.new1.sku": "This must match the pattern ^[A-Z]-[0-9]{3}$",
        "items.new1.quantity": "This must be at least 1.",
        "items.new2.sku": "This is required.",
        "zip_code": "This must match the pattern ^[0-9]{5}$",
        "fee": "This must have no more than 2 decimal places.",
        "tags.new1": "Fill this row in, or remove it.",
    }
    assert ("Items › Row 2 › Sku : We no longer" in words(editing.page), editing.stored) == (True, GIVEN)


def test_a_list_that_must_not_be_empty_says_so(engine):
    editing = Editing(engine)
    editing.send({"items": "7,x,,-1"})
    assert editing.errors == {"items": "This must have at least 1 row."}


def test_a_change_never_lands_on_another_row_after_a_colleagues_edit(engine):
    editing = Editing(engine)
    theirs = GIVEN | {"items": ITEMS[1:]}
    decisions.edit(engine.actor("lee", "approver"), editing.operation.pk, editing.operation.digest, json.dumps(theirs))
    assert "Make your changes to Items again" in words(editing.send({"items.0.quantity": "9", "fee": "3"}))
    editing.send()
    assert editing.stored == theirs | {"fee": 3}


def test_a_list_too_long_for_a_form_is_one_box(engine):
    editing = Editing(engine, GIVEN | {"tags": ["t"] * 1200})
    editing.send({"fee": "1"})
    assert editing.stored == GIVEN | {"tags": ["t"] * 1200, "fee": 1}


@pytest.mark.parametrize(
    ("schema", "value", "said"),
    [
        ({"pattern": r"^ORD-\d{4,6}$"}, "", r"This must match the pattern ^ORD-\d{4,6}$"),
        ({"not": {}}, "", "This is not in the form that the tool expects."),
        ({"format": "date"}, "31/3", "Write a date like 2026-03-31."),
        ({"type": ["integer", "null"]}, "1", "This must be a whole number or empty."),
        ({"multipleOf": Decimal("0.05")}, Decimal("1e40"), ""),
        ({"multipleOf": Decimal("0.05")}, Decimal("0.07"), "This must be a multiple of 0.05."),
        ({"enum": ["a", 2]}, "b", 'This must be one of "a", 2.'),
        ({"minLength": 1}, "", "This cannot be empty."),
    ],
)
def test_a_rule_is_said_in_plain_words_or_not_guessed_at(schema, value, said):
    problems = SchemaCheck({"properties": {"x": schema}}).problems({"x": value})
    assert [said in error_wording.of_problem(problem) for problem in problems] == [True] * bool(said)


@pytest.mark.parametrize(
    ("before", "after", "changes"),
    [
        ('{"a": 600, "b": 1}', '{"b": true, "a": 600.00}', [("B", "1", "Yes")]),
        ('{"a": 1}', '{"a": "1"}', [("A", "1", '"1"')]),
        ('{"to": {"zip": "1", "x": 2}}', '{"to": {"zip": "", "x": 2}}', [("To › Zip", "1", "(empty)")]),
        ('{"a": [1, 2]}', '{"a": [2, 1]}', [("A › Former row 2", "2", None), ("A › Row 1", None, "2")]),
        ('{"card": {"pin": 1}}', '{"card": {"pin": 2}}', [("Card", HIDDEN, HIDDEN)]),
    ],
)
def test_an_edit_is_the_fields_that_changed(before, after, changes):
    found = changes_between(before, after, Mask(frozenset(["card"])))
    assert [(change.label, change.before, change.after) for change in found] == changes


def test_in_long_text_the_changed_words_are_marked():
    letter = "Dear Kim, we are sorry about the keyboard, and have refunded $%d to the card that you paid with."
    (change,) = changes_between(json.dumps({"body": letter % 300}), json.dumps({"body": letter % 10}), Mask())
    assert [(went, came) for _, went, came in change.passages if went] == [("$300 ", "$10 ")]


def test_on_a_phone_enter_saves_and_the_first_error_is_clear_of_the_bar(engine, live_server, sign_in):  # noqa: F811
    editing = Editing(engine)
    page = sign_in(live_server.url, "sam", engine.PASSWORD, viewport={"width": 375, "height": 640})
    page.goto(editing.url)
    page.get_by_role("button", name="Remove row 1 of Items").click()
    expect(page.get_by_role("button", name="Add a row to Items")).to_be_focused()
    page.get_by_label("Zip code").fill("1")
    page.get_by_label("Fee").fill("-1")
    with page.expect_navigation():
        page.keyboard.press("Enter")
    expect(page.get_by_label("Zip code")).to_be_focused()
    error, bar = page.locator("#edit p.error").first.bounding_box(), page.locator(".deciding").bounding_box()
    assert 0 < error["y"] < bar["y"] - error["height"]
    assert page.get_by_label("Sku").count() == 2
    assert_accessible(page)
