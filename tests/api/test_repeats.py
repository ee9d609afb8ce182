"""An operation's document stays small, however many others share its subject."""

from console.api import documents
from tests.support.bank import refund_call
from tests.support.provider import propose


def test_the_sent_and_the_newest_repeats_are_listed_and_all_are_counted(engine, bank, monkeypatch):
    monkeypatch.setattr(documents, "MOST_LISTED", 3)
    sent = engine.approve(engine.run(propose(refund_call())).operations.get())
    waiting = [engine.run(propose(refund_call())).operations.get().pk for _ in range(5)]
    items = engine.api("approver").get("/api/v1/operations").json()["items"]
    assert {(len(item["repeats"]), item["repeats_total"], item["related_total"]) for item in items} == {(3, 5, 0)}
    assert items[-1]["repeats"] == [sent.pk, *waiting[2:4]]
