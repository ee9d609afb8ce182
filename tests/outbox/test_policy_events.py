from loops import Accepted, Approvers
from loops.actions import settling
from loops.outbox.models import Delivery
from tests.gate.support import Desk, Shop
from tests.support.office import approve, ask, member


def heard():
    events = Delivery.objects.exclude(event__in=["task.ended", "operation.reminder"]).order_by("id")
    return [(name.partition("=")[0], event.partition(".")[2]) for name, event in events.values_list("address", "event")]


def test_a_groups_address_hears_only_what_that_group_is_asked_for(engine, bank, outbox, receiver):
    where = receiver.url.replace("http", "json")
    outbox.configure(
        notify=" ".join(f"{who}={where}" for who in ["*", "@leads", "*@managers", "@finance", "other@leads"])
    )
    bank.approvals = lambda amount: Approvers("leads", escalate_to="managers", escalate_after=60)
    ask(engine)
    assert heard() == [("*", "approval_needed"), ("@leads", "approval_needed")]
    engine.pass_time(61)
    engine.work()
    assert heard()[2:] == [("*", "escalated"), ("*@managers", "escalated")]
    outbox.send()
    assert b"It needs 1 from leads or managers" in receiver.posts[-1].body


def test_each_end_of_an_accepted_write_is_sent(engine, bank, outbox, receiver):
    outbox.configure(webhooks=receiver.url)
    bank.after_paying, sam = lambda: Accepted("tr_1"), member(engine, "sam")
    for happened in (True, False):
        operation = approve(sam, ask(engine))
        engine.work()
        settling.settle(sam, operation.pk, happened, "The statement.")
    outbox.send()
    sent = [post.verified() for post in receiver.posts]
    settled = [each["data"] for each in sent if each["type"] == "operation.settled"]
    ends = [(data["state"], data["accepted_reference"], data["settlement"]["ok"]) for data in settled]
    assert ends == [("succeeded", "tr_1", True), ("failed", "tr_1", False)]


def test_the_end_of_a_gated_write_names_the_call(engine, outbox, receiver):
    outbox.configure(webhooks=receiver.url)
    Shop().serve()
    desk = Desk(engine)
    desk.approve(call := desk.refund("c1", session=7, reference="Ticket 7"))
    outbox.send()
    [ended] = [event["data"] for event in receiver.events() if event["type"] == "operation.ended"]
    assert (ended["call"], ended["call_id"], ended["session"]) == (call, "c1", "7")
