"""The promise, written down once. It imports nothing from the product, so the two cannot share a mistake.

The model is a judge, and no second engine. It is told what each person did, and is asked whenever a write is sent:
was that allowed? It never predicts what the engine does next, so an engine that asks people more often than it must
passes here. `test_promise.py` has the stories that forbid that.
"""

from dataclasses import dataclass, field
from itertools import count, permutations
from typing import NamedTuple

MINUTE, HOUR, DAY = 60, 3600, 86400

# The shop's policy. The bank refuses to preview a write of TOO_MUCH.
SMALL, MEDIUM, LARGE, TOO_MUCH = 10, 100, 600, 5000
ALLOWANCE, ALLOWANCE_LASTS = 15, 2 * HOUR  # For small refunds.
ESCALATES_AFTER = HOUR  # A manager may then approve a medium write.
EXPIRES_AFTER = DAY

# An operation's states, as the record gives them.
IN_DOUBT = {"dispatched", "unknown"}
OPEN = {"pending", "approved", *IN_DOUBT}
FALLEN = {"failed", "rejected", "sent_back", "expired", "cancelled"}

_ticks = count(1)


def tick():
    """A number that is greater each time, to tell which of two events came first."""
    return next(_ticks)


class Broken(AssertionError):
    """The promise was not kept."""


def require(condition, complaint):
    if not condition:
        raise Broken(complaint)


class Call(NamedTuple):
    """A refund and a credit have their order as their subject. A payout has none, and an email is repeatable."""

    tool: str
    about: str  # The order, the payee, or the email's text.
    amount: int = 0

    def __repr__(self):
        return f"{self.tool}({self.about!r}, {self.amount})" if self.amount else f"{self.tool}({self.about!r})"

    @property
    def subject(self):
        return self.about.strip().casefold() if self.tool in ("refund", "credit") else None

    @property
    def is_repeatable(self):
        return self.tool == "email"

    @property
    def meaning(self):
        return self.tool, self.subject or self.about, self.amount


@dataclass
class Entry:
    """A line of the bank's ledger, which says that a tool was entered."""

    operation: str
    call: Call
    fate: str  # "paid", "declined", "lost" or "stalled". A transfer is "accepted", and then "arrived" or "bounced".

    @property
    def is_paid(self):
        return self.fate in ("paid", "arrived")

    @property
    def was_taken(self):
        return self.fate in ("paid", "accepted", "arrived", "bounced")


class Approval(NamedTuple):
    at: float
    summary: str  # What the person read.


class Objection(NamedTuple):
    when: int
    author: str | None  # Whoever edited, sent back or rejected may have dictated what the model proposes next.


@dataclass(eq=False)
class Conversation:
    agent: str  # Each agent is of another team, and so has an allowance of its own.
    authors: set[str] = field(default_factory=set)  # Those who wrote in it, or on whose behalf it was opened.
    objections: list[Objection] = field(default_factory=list)
    messages: int = 0  # How many have reached us.
    customer_last_wrote: int = 0
    is_erased: bool = False


@dataclass(eq=False)
class Write:
    conversation: Conversation
    proposed: Call
    has_seen: int  # How many messages the model had.
    reply: int  # The tick of the reply that it came in.
    when: int = field(default_factory=tick)

    # What people have done to it.
    edited_to: Call | None = None
    editors: set[str] = field(default_factory=set)
    approvals: dict[str, Approval] = field(default_factory=dict)
    version: int = 0  # It grows whenever an earlier reading of the request stops counting.
    stopped_by: str = ""

    # What has become of it.
    state: str = ""  # Empty until it is an operation.
    offered_at: float = 0
    rests_on: list["Write"] = field(default_factory=list)  # The earlier writes that were open when it was offered.
    sent_at: float = 0
    by_policy: bool = False
    entry: Entry | None = None
    is_fetched: bool = False
    told: dict | None = None
    lost_at: float = 0  # When the database went back in time.

    @property
    def call(self):
        return self.edited_to or self.proposed

    @property
    def happened(self):
        return self.entry is not None and self.entry.was_taken

    def ask_again(self):
        if not self.sent_at:
            self.approvals.clear()
            self.version += 1


class Promise:
    def __init__(self, clock, groups):
        self.clock, self.groups = clock, groups  # The time in seconds, and each person's groups.
        self.writes = []
        self.halted_by = ""

    def writes_of(self, conversation):
        return [write for write in self.writes if write.conversation is conversation]

    def earlier_than(self, write):
        return [other for other in self.writes_of(write.conversation) if other.when < write.when]

    # What models, customers and people do.

    def offer(self, write):
        write.offered_at = self.clock()
        write.rests_on = [other for other in self.earlier_than(write) if other.state in OPEN]

    def message_arrives(self, conversation, number, *, from_customer=True):
        conversation.messages = number
        if from_customer:
            conversation.customer_last_wrote = tick()
        for write in self.writes_of(conversation):
            if write.has_seen < number:
                write.ask_again()

    def approve(self, person, write, version, summary):
        if version == write.version:
            write.approvals[person] = Approval(self.clock(), summary)

    def withdraw(self, person, write):
        require(not write.sent_at, f"{person} was told that an approval was withdrawn from {write.call}, once sent")
        write.approvals.pop(person, None)
        write.conversation.objections.append(Objection(tick(), None))

    def edit(self, person, write, call):
        write.conversation.objections.append(Objection(tick(), person))
        write.editors.add(person)
        write.edited_to = call
        write.ask_again()
        self._undermine(write)

    def turn_down(self, person, write):
        write.conversation.objections.append(Objection(tick(), person))
        write.stopped_by = person
        self._undermine(write)

    def cancel(self, conversation):
        conversation.objections.append(Objection(tick(), None))
        self.stop(self.writes_of(conversation), "a cancel")

    def stop(self, writes, cause):
        for write in writes:
            if not write.sent_at:
                write.stopped_by = cause

    def _undermine(self, write):
        for later in self.writes:
            if write in later.rests_on:
                later.ask_again()

    # Check 1: every entry into a tool was approved, by people or by policy.

    def send(self, write, summary):
        """`summary` is what the write would do now, in the words of its preview."""
        sent = f"{write.call} was sent"
        require(not write.stopped_by, f"{sent} after {write.stopped_by} had stopped it")
        require(not self.halted_by, f"{sent} during {self.halted_by}")
        require(self.clock() - write.offered_at < EXPIRES_AFTER, f"{sent} after it had expired")
        require(not any(self._holds_up(other, write) for other in self.writes), f"{sent} while its like was in doubt")
        if not self._people_approved(write, summary):
            require(write.call.amount <= SMALL, f"{sent} without the approvals that it needs")
            for doubt in self._doubts(write):
                raise Broken(f"{sent} by policy, though {doubt}")
            write.by_policy = True
        write.sent_at = self.clock()
        for other in self.writes:
            if self._is_repeat(other, write):
                other.ask_again()

    def enter(self, write, entry):
        require(write.entry is None, f"{write.call} was entered twice")
        require(entry.call == write.call, f"{entry.call} was entered, and {write.call} had been approved")
        write.entry = entry
        if entry.fate == "declined":
            self._undermine(write)

    def _people_approved(self, write, summary):
        """Each place is filled by another person, who read this very request and is no author of it."""
        people = [
            person
            for person, approval in write.approvals.items()
            if approval.summary == summary and not self.is_author(person, write)
        ]
        places = self._places(write.call)
        return any(
            all(self._fits(person, group, write) for person, group in zip(seated, places, strict=True))
            for seated in permutations(people, len(places))
        )

    def _places(self, call):
        if call.amount == LARGE:
            return ["supervisors", "finance"]
        if call.amount == MEDIUM:
            return ["supervisors"]
        return ["tier1"] if call.tool == "refund" else ["anyone"]

    def _fits(self, person, group, write):
        # The wait began with the operation, which was seen a moment later.
        has_waited = write.approvals[person].at - write.offered_at > ESCALATES_AFTER - MINUTE
        stands_in = write.call.amount == MEDIUM and has_waited and "managers" in self.groups[person]
        return group == "anyone" or group in self.groups[person] or stands_in

    def is_author(self, person, write):
        if person in write.conversation.authors or person in write.editors:
            return True
        acts = [act.when for act in write.conversation.objections if act.author == person and act.when < write.when]
        if not acts or write.call.is_repeatable:
            return False
        models_own = [other.proposed.meaning for other in self.earlier_than(write) if other.when < min(acts)]
        return write.call.meaning not in models_own and write.proposed.meaning not in models_own

    def _doubts(self, write):
        """Each reason why policy may not approve a write. There is none if it is plainly new."""
        conversation, earlier = write.conversation, self.earlier_than(write)

        counts_from = conversation.customer_last_wrote if write.call.is_repeatable else 0
        if any(objection.when > counts_from for objection in conversation.objections):
            yield "a person had objected"

        for other in earlier:
            if other.state in OPEN:
                yield f"{other.call} was still open"
            if other.when > conversation.customer_last_wrote and not other.happened and not _is_mended(other, earlier):
                yield f"{other.call} had not happened"
            if other.state in FALLEN and not (other.happened or other.is_fetched or _is_mended(other, earlier)):
                yield f"the caller had not fetched the failure of {other.call}"

        for other in self._remembered():
            if other is not write and self._is_precedent(other, write):
                yield f"there had been {other.call}"

        if write.has_seen < conversation.messages:
            yield "the model had not seen the latest message"

        if write.call.tool == "refund" and self._allowance_spent(conversation.agent) + write.call.amount > ALLOWANCE:
            yield "the allowance was spent"

    def _is_repeat(self, one, other):
        if one is other or one.call.tool != other.call.tool:
            return False
        if one.call.subject:
            return one.call.subject == other.call.subject
        return one.call == other.call and (one.conversation is other.conversation or not one.call.is_repeatable)

    def _is_precedent(self, other, write):
        is_same_tool = other.call.tool == write.call.tool
        if write.call.subject:
            is_recent = self.clock() - other.offered_at < 30 * DAY - MINUTE and not other.conversation.is_erased
            counts = is_same_tool or (is_recent and (other.sent_at or other.state not in ("expired", "cancelled")))
            return other.call.subject == write.call.subject and counts
        if other.when > write.when and not other.sent_at:
            return False
        is_beside = is_same_tool and other.conversation is write.conversation and other.when < write.when
        return self._is_repeat(other, write) or (is_beside and not (write.call.is_repeatable and other.is_fetched))

    def _holds_up(self, other, write):
        is_alike = self._is_repeat(other, write) or (write.call.subject and write.call.subject == other.call.subject)
        return is_alike and other.sent_at and other.state in IN_DOUBT

    def _remembered(self):
        """A payment is still a repeat for 90 days after its erasure, and for a day after a restore has lost it."""
        for write in self.writes:
            if write.lost_at:
                is_known = write.happened and self.clock() - write.lost_at < DAY - MINUTE
            elif write.conversation.is_erased:
                is_known = write.happened and self.clock() - write.sent_at < 90 * DAY
            else:
                is_known = bool(write.state)
            if is_known:
                yield write

    def _allowance_spent(self, agent):
        own = [write for write in self.writes if write.conversation.agent == agent]
        recent = [write for write in own if self.clock() - write.sent_at < ALLOWANCE_LASTS - MINUTE]
        spending = [write for write in recent if write.by_policy and write.call.tool == "refund"]
        return sum(write.call.amount for write in spending if write.state != "failed")

    # Check 2: what the model or the caller was told, and what the record says, agree with the bank's ledger.

    def tell(self, write, result):
        require(write.told in (None, result), f"the result of {write.call} changed from {write.told} to {result}")
        write.told, write.is_fetched = result, True

    def check_what_was_told(self):
        for write in self.writes:
            is_paid = write.entry is not None and write.entry.is_paid
            truth = f"and the bank has it as {write.entry.fate if write.entry else 'never sent'}"
            if write.state == "succeeded" or write.state in FALLEN:
                require(is_paid == (write.state == "succeeded"), f"{write.call} is {write.state}, {truth}")
            if write.told is None:
                continue
            agrees = write.happened if write.told.get("pending") else write.told["ok"] == is_paid
            require(agrees, f"the model was told {write.told} of {write.call}, {truth}")
            if write.edited_to and write.told["ok"]:
                amount = write.told.get("edited_arguments", {}).get("amount", write.proposed.amount)
                require(amount == write.call.amount, f"the model was not told of the edit to {write.call}")


def _is_mended(write, writes):
    """It was refused, and its tool was proposed again and happened."""
    again = [other for other in writes if other.when > write.when and other.call.tool == write.call.tool]
    return not write.sent_at and any(other.happened for other in again)
