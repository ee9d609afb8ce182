"""Policy approves only what is plainly new, in our own loop and at the gate alike."""

import json
from decimal import Decimal

import pytest

from loops import ExternalAgent, Preview, ToolError, write_tool
from loops.actions import calls, decisions, tasks
from loops.models import Operation
from loops.providers.scripted import call
from loops.runner import agent_registry
from tests.gate.support import Desk
from tests.support.office import decide, now
from tests.support.provider import answer, propose

DAY = 86400


class Store:
    """Policy approves up to 50, and every email and tag. An amount of 13 is declined, and one of 666 breaks off."""

    def __init__(self, engine):
        self.sent = []

        def pay(tool, amount):
            if amount == 13:
                raise ToolError("DECLINED", "No.")
            self.sent.append(tool)
            if amount == 666:
                raise RuntimeError("It broke off.")
            return {}

        def payment(name, **options):
            @write_tool(name=name, expires=100 * DAY, **options)
            def tool(order_id: str | int, amount: Decimal, reason: str = "") -> dict:
                """Pay."""
                return pay(name, amount)

            tool.approvals(lambda order_id, amount, reason: 0 if amount <= 50 else 1)
            return tool

        def text(name, **options):
            @write_tool(name=name, repeatable=True, **options)
            def tool(text: str, order_id: str = "") -> dict:
                """Write."""
                return pay(name, 0)

            tool.approvals(lambda text, order_id: 0)
            return tool

        tip = payment("tip", repeatable=True)
        tip.preview(lambda order_id, amount, reason: Preview("Tip", amount=amount, currency="EUR"))
        with_subject = [payment("refund", subject="order_id"), payment("credit", subject="order_id")]
        ship = payment("ship", subject="order_id", by_caller=True)
        tools = [*with_subject, payment("payout"), tip, text("email"), text("tag", subject="order_id")]
        engine.serve(*tools)
        agent_registry.agents()["desk"] = ExternalAgent("desk", tools=[*tools, ship])
        engine.provider.fallback = lambda _: answer("Done.")


class Chat:
    """One conversation, in which the model makes one call at a time."""

    def __init__(self, engine, way, name):
        self.engine, self.name, self.task, self.history = engine, name, None, []
        self.desk = Desk(engine) if way == "gate" else None
        self.script, self.made = [], []
        self.say("Hello.")

    def say(self, text):
        self.history.append({"role": "user", "content": text})
        self.unsaid = text

    def write(self, tool, *, then=(), **arguments):
        """In our own loop, `then` holds the further replies with which the model goes on before it answers."""
        if self.desk:
            for made in self.made:
                self.desk.get(made)
            about = {"session": self.name, "messages": self.history}
            self.made.append(self.desk.ask(f"call {len(self.made)}", tool, arguments, **about))
            self.task = self.desk.session(self.made[-1])
        elif self.task is None:
            self.task = self.engine.run(propose(call(tool, arguments)), *then)
        else:
            self.engine.provider.script += [propose(call(tool, arguments)), *then]
            tasks.follow_up(self.engine.actor("operator"), self.task.pk, self.unsaid)
            self.engine.work()
        return self.task.operations.order_by("id").last()


@pytest.fixture
def store(engine):
    return Store(engine)


@pytest.fixture(params=["loop", "gate"])
def chat(request, engine, store):
    names = iter("abcdefgh")
    return lambda: Chat(engine, request.param, next(names))


@pytest.fixture
def desk(engine, store):
    return Desk(engine)


def object_to(engine, operation, how):
    sam = engine.actor("sam", "approver")
    if how == "edit":
        decide(decisions.edit, sam, operation, json.dumps(json.loads(operation.arguments) | {"amount": 60}))
        engine.approve(now(operation), by="lee")
    elif how == "withdraw":
        decide(decisions.withdraw, sam, decide(decisions.approve, sam, operation))
        engine.approve(now(operation), by="lee")
    elif how == "cancel":
        tasks.cancel(engine.actor("operator"), operation.task_id)
    else:
        decide(getattr(decisions, how), sam, operation, "No.")
    engine.work()


@pytest.mark.parametrize("how", ["reject", "send_back", "edit", "withdraw", "cancel"])
def test_after_an_objection_only_a_repeatable_write_goes_by_policy_and_only_after_a_message(engine, chat, how):
    ticket = chat()
    object_to(engine, ticket.write("refund", order_id="A", amount=150), how)
    ticket.say("Why?")
    assert ticket.write("email", text="Here is why.").state == "succeeded"
    ticket.say("Then give me something else.")
    credit = ticket.write("credit", order_id="B", amount=5)
    assert (credit.state, "conversation" in credit.why_people) == ("pending", True)


@pytest.mark.parametrize("how", ["reject", "send_back", "edit", "withdraw", "cancel"])
def test_the_email_that_follows_an_objection_goes_to_people(engine, store, desk, how):
    object_to(engine, desk.operation(desk.refund("r", amount=300)), how)
    email = desk.operation(desk.ask("e", "email", {"text": "We refunded $300."}))
    assert (email.state, "email" in store.sent) == ("pending", False)


def test_a_write_waits_its_turn_in_no_inbox_and_then_needs_nobody(engine, store):
    writes = call("refund", {"order_id": "A", "amount": 90}), call("email", {"text": "Refunded."})
    refund, email = engine.run(propose(*writes, call("tag", {"text": "paid"}))).operations.order_by("id")[:2]
    assert (email.state, email.claim, store.sent) == ("approved", None, [])
    for tab in ("", "?tab=decided"):
        assert email.pk not in engine.client("approver").get(f"/approvals/{tab}", follow=True).text.split("<article")[0]
    engine.approve(refund)
    assert store.sent == ["refund", "email", "tag"]


def test_an_email_does_not_announce_a_refund_that_was_declined(engine, store):
    task = engine.run(
        propose(call("refund", {"order_id": "A", "amount": 13})), propose(call("email", {"text": "Paid"}))
    )
    assert (
        task.operations.get(tool="email").why_people == "An earlier write of this conversation, refund, did not happen."
    )


def test_a_refused_write_does_not_count_once_it_was_mended(engine, store):
    attempts = [propose(call("refund", {"order_id": "A", "amount": amount})) for amount in ("lots", 90)]
    task = engine.run(*attempts, propose(call("email", {"text": "Refunded."})))
    engine.approve(task.operations.get())
    assert store.sent == ["refund", "email"]


@pytest.mark.parametrize(("is_fetched", "state"), [(True, "succeeded"), (False, "pending")])
def test_a_failure_outlasts_the_next_message_until_the_caller_has_fetched_it(desk, is_fetched, state):
    failed = desk.refund("r", amount=13, messages=[{"role": "user", "content": "Refund me."}])
    if is_fetched:
        desk.get(failed)
    email = desk.ask("e", "email", {"text": "Hi."}, messages=[{"role": "user", "content": "Hello?"}])
    assert desk.operation(email).state == state


def test_a_write_left_claimable_for_ten_minutes_counts_as_one_that_did_not_happen(engine, desk):
    desk.ask("s", "ship", {"order_id": "A", "amount": 1})
    email = desk.ask("e", "email", {"text": "It has been shipped."})
    engine.pass_time(590)
    engine.work()
    assert desk.operation(email).state == "approved"
    engine.pass_time(20)
    engine.work()
    assert desk.operation(email).why_people == "An earlier write of this conversation, ship, has not happened yet."


def test_a_callers_withdrawal_is_no_objection(desk, store):
    calls.cancel(desk.actor, desk.refund("r", amount=90, messages=[{"role": "user", "content": "Refund me."}]))
    desk.get(Operation.objects.get().proposal.gate.pk)
    desk.ask("c", "credit", {"order_id": "A", "amount": 5}, messages=[{"role": "user", "content": "Credit, then."}])
    assert store.sent == ["credit"]


@pytest.mark.parametrize("again", ["a-1001", " A-1001\n", "Ａ-１００１"])
def test_a_subject_in_another_spelling_is_a_repeat(chat, again):
    chat().write("credit", order_id="A-1001", amount=5)
    assert chat().write("credit", order_id=again, amount=6).why_people == "It may be a repeat."


def test_a_number_is_the_same_subject_as_its_digits(chat):
    chat().write("credit", order_id=1001, amount=5)
    assert chat().write("credit", order_id="1001", amount=5).state == "pending"


@pytest.mark.parametrize(("days", "state"), [(29, "pending"), (31, "succeeded")])
def test_another_tools_write_on_the_subject_counts_for_thirty_days(engine, chat, days, state):
    chat().write("refund", order_id="A", amount=50)
    engine.pass_time(days * DAY)
    assert chat().write("credit", order_id="A", amount=50).state == state


def test_with_no_subject_only_the_first_of_its_tool_in_the_conversation_goes_by_policy(chat):
    ticket = chat()
    assert ticket.write("payout", order_id="A", amount=40, reason="Broken.").state == "succeeded"
    ticket.say("And?")
    assert ticket.write("payout", order_id="A", amount=40, reason="It was broken.").state == "pending"
    assert chat().write("payout", order_id="A", amount=40, reason="Broken.").state == "pending"
    assert chat().write("payout", order_id="B", amount=40, reason="Broken.").state == "succeeded"


def test_the_arguments_that_a_person_cut_down_are_not_new_in_another_conversation(engine, chat):
    ticket = chat()
    ticket.write("payout", order_id="B", amount=1)
    ticket.say("More.")
    object_to(engine, ticket.write("payout", order_id="C", amount=40), "edit")
    assert chat().write("payout", order_id="C", amount=40).why_people == "It may be a repeat."


def test_an_equal_write_with_no_subject_waits_while_the_first_is_unknown(engine, store, chat):
    first = engine.approve(chat().write("payout", order_id="A", amount=666))
    second = engine.approve(chat().write("payout", order_id="A", amount=666))
    assert (first.state, second.state, store.sent) == ("unknown", "approved", ["payout"])
    assert second.task.detail == "Another write with the same arguments must finish first."


def test_repeatable_writes_look_only_within_their_conversation_and_count_against_no_other_tool(store, chat):
    ticket = chat()
    ticket.write("tag", text="vip", order_id="A")
    chat().write("tag", text="vip", order_id="A")
    chat().write("refund", order_id="A", amount=5)
    ticket.say("More.")
    ticket.write("tag", text="late", order_id="A")
    ticket.say("Again.")
    assert ticket.write("tag", text="vip", order_id="A").state == "pending"
    assert store.sent == ["tag", "tag", "refund", "tag"]


def test_a_reworded_email_is_a_repeat_while_the_first_result_is_unfetched(desk):
    desk.ask("1", "email", {"text": "It is done."})
    assert desk.operation(desk.ask("2", "email", {"text": "Done!"})).why_people == "It may be a repeat."


def test_a_write_with_an_amount_is_never_repeatable(chat):
    chat().write("tip", order_id="A", amount=5)
    assert chat().write("tip", order_id="A", amount=5).state == "pending"


@pytest.mark.parametrize(("days", "state"), [(89, "pending"), (91, "succeeded")])
def test_an_erased_write_is_a_repeat_for_ninety_days_with_no_details(engine, store, days, state):
    first = Chat(engine, "loop", "a").write("credit", order_id="A", amount=5)
    engine.api("admin").post(f"/api/v1/tasks/{first.task_id}/erase")
    assert now(first).subject_key == ""
    engine.pass_time(days * DAY)
    second = Chat(engine, "loop", "b").write("credit", order_id="a", amount=5)
    shown = engine.api("approver").get(f"/api/v1/operations/{second.pk}")
    assert (second.state, shown.json()["hidden_repeats"]) == (state, int(state == "pending"))
    assert first.pk not in shown.text
