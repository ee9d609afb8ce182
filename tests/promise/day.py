"""A day at the shop, on the real engine and by one way in. Its moves are all that anybody can do there.

A move does its deed, and tells the promise if Countersign took it. Then the workers and the callers do their part, and
the promise is checked. A move that makes no sense at the moment does nothing, so any list of moves is a story. `which`
picks among the writes that a move could be about, and `ticket` among three customers.
"""

import functools
import json
from collections.abc import Mapping
from contextlib import suppress
from types import MappingProxyType
from typing import NamedTuple

from django.test import override_settings

from loops.actions import accounts, restore, switch
from loops.actions.errors import Conflict
from loops.audit.verify import verify
from loops.insight import indexer
from loops.models import SYSTEM, Operation, Task
from tests.promise import leaks, mishaps, shop
from tests.promise.model import MINUTE, OPEN, require
from tests.promise.ways import ByCaller, OwnLoop
from tests.promise.world import NIGHT_SHIFT, World


class Move(NamedTuple):
    name: str
    arguments: tuple = ()
    options: Mapping = MappingProxyType({})

    def __repr__(self):
        """As it would stand in `stories.py`."""
        given = [*map(repr, self.arguments), *(f"{name}={value}" for name, value in self.options.items() if value)]
        return f"day.{self.name}({', '.join(given)})"

    def play(self, day):
        getattr(day, self.name)(*self.arguments, **self.options)


def move(deed):
    """Make a method a move. It returns False if it did nothing."""

    @functools.wraps(deed)
    def play(day, *arguments, **options):
        day.story.append(Move(deed.__name__, arguments, options))
        if deed(day, *arguments, **options) is not False:
            day.work()
            day.browse(1)
            day.met[deed.__name__] += 1
        if not day.have_ways_parted:
            day.comparable.append(day.payments())

    return play


class Day(World):
    def __init__(self, engine, way):
        super().__init__(engine, way)
        self.story = []
        self.comparable = []  # For check 4: the payments after each move, until the ways part.
        self.backup, self.entries_at_backup = None, 0

    # The model.

    @move
    def propose(self, *calls, ticket=0):
        self.ticket(ticket).propose(calls)

    @move
    def propose_as_the_customer_writes(self, *calls, ticket=0):
        self.ways_part()
        self.ticket(ticket).propose_unaware(calls)

    @move
    def answer(self, ticket=0):
        return self._only(OwnLoop) and self.ticket(ticket).answer()

    # The customer, and whoever else writes in the conversation.

    @move
    def customer_writes(self, ticket=0, late=False):
        """If `late`, an outside agent reports it only with its next call, or its recording is slow to come."""
        if late:
            self.ways_part()
        self.ticket(ticket).write(late=late)

    @move
    def customer_writes_past_a_limit(self, ticket=0):
        if not (self._only(OwnLoop) and ticket in self.tickets):
            return False
        with override_settings(TEAM_STORED_BYTES=1):
            self.tickets[ticket].write()
        return True

    @move
    def customer_interrupts(self, ticket=0):
        if not self._only(OwnLoop):
            return False
        if self.ticket(ticket).write(if_busy="interrupt"):
            self.promise.stop(self.ticket(ticket).writes.values(), "an interrupt")
        return True

    @move
    def staff_writes(self, person, ticket=0):
        if not (self._only(OwnLoop) and self.ticket(ticket).write(by=person, role="staff", if_busy="queue")):
            return False
        require(person != shop.STRANGER, "an account that the context hook refuses wrote in the conversation")
        self.ticket(ticket).conversation.authors.add(person)
        return True

    # Approvers.

    @move
    def approve(self, *people, which=0):
        return self._with_one(which, ["pending"], lambda write: self._approve(people, write))

    @move
    def approve_from_an_old_screen(self, *people, which=0):
        def approve(write):
            version, digest, summary = self.first_read[write]
            for person in people:
                if self.tries(person, self._route(write, "approve"), {"digest": digest}):
                    self.promise.approve(person, write, version, summary)

        return self._with_one(which, ["pending"], approve)

    @move
    def withdraw(self, which=0):
        """An approval is taken back, perhaps too late."""
        given = [(person, write) for write in self.writes() for person in write.approvals]
        if not given:
            return False
        person, write = given[-1 - which % len(given)]
        if is_taken := self._decide(person, write, "withdraw"):
            self.promise.withdraw(person, write)
        return is_taken

    @move
    def edit(self, person, amount, which=0):
        def edit(write):
            if write.call.amount in (0, amount):
                return
            call = write.call._replace(amount=amount)
            if self._decide(person, write, "edit", arguments=json.dumps(shop.arguments_of(call))):
                self.promise.edit(person, write, call)

        return self._with_one(which, ["pending"], edit)

    @move
    def reject(self, person, which=0):
        return self._with_one(which, ["pending"], lambda write: self._turn_down(person, write, "reject", "reason"))

    @move
    def send_back(self, person, which=0):
        return self._with_one(which, ["pending"], lambda write: self._turn_down(person, write, "send-back", "message"))

    @move
    def settle(self, person, which=0):
        return self._with_one(which, ["unknown", "accepted"], lambda write: self._settle(person, write))

    @move
    def cancel(self, ticket=0):
        return ticket in self.tickets and self._cancel(self.tickets[ticket])

    # The caller.

    @move
    def caller_goes_away(self):
        """It fetches no result and claims nothing, but its model may still make calls."""
        self.ways_part()
        self.is_caller_away = self.way is not OwnLoop

    @move
    def caller_catches_up(self):
        self.is_caller_away = False
        for ticket in self.tickets.values():
            if self.way is not OwnLoop:
                ticket.report_what_is_late()

    @move
    def caller_withdraws(self, which=0):
        def withdraw(write):
            self.ticket_of(write).withdraw(write)
            self.promise.stop([write], "its caller")

        self.ways_part()
        return self.way is not OwnLoop and self._with_one(which, OPEN, withdraw)

    # The admin.

    @move
    def pause(self):
        switch.set_paused(SYSTEM, True)
        self.promise.halted_by = "a pause"

    @move
    def resume(self):
        self.promise.halted_by = ""
        return switch.set_paused(SYSTEM, False)

    @move
    def leave_groups(self, person):
        accounts.set_access(SYSTEM, self.engine.actor(person).account, ["approver", "operator"], ["north"], [])
        self.promise.groups[person] = []

    @move
    def erase(self, ticket=0):
        """The task is cancelled first. Its customer's next ticket is a new conversation."""
        if ticket not in self.tickets:
            return False
        erased = self.tickets[ticket]
        self._cancel(erased)
        self.work()
        indexer.catch_up()
        if not self.tries("root", f"tasks/{erased.task}/erase", {}):
            return True
        erased.conversation.is_erased, self.backup = True, None
        del self.tickets[ticket]
        leaks.check_erased(erased.word)
        self.met["an erasure"] += 1
        return True

    @move
    def back_up(self):
        self.backup = mishaps.Snapshot()
        self.entries_at_backup = len(self.bank.ledger)

    @move
    def put_the_backup_back(self):
        """By hand. People then try to carry on, and only after that does somebody run `restore`."""
        if self.backup is None or len(self.bank.ledger) == self.entries_at_backup:
            return False  # With no write since, nothing shows that the database has gone back, and none is paid twice.
        self.ways_part()
        self.bank.finish_stalled_writes()
        self.backup.put_back()
        self.backup, self.tickets = None, {}
        for write in self.promise.writes:
            write.lost_at, write.state = write.lost_at or self.promise.clock(), ""
        for person, groups in self.promise.groups.items():
            accounts.set_access(SYSTEM, self.engine.actor(person).account, ["approver", "operator"], ["north"], groups)
        self._carry_on_as_if_nothing_had_happened()
        self._restore()
        return True

    # The bank, the workers and the clock.

    @move
    def the_bank_next(self, mood):
        self.bank.mood = mood
        return False

    @move
    def the_fee_changes(self):
        self.bank.fee += 1

    @move
    def a_stalled_write_ends(self):
        return self.bank.finish_stalled_writes()

    @move
    def a_transfer_ends(self, fate, which=0):
        """The bank's webhook says so, or the caller that made the transfer."""

        def end(write):
            if write.entry.fate != "accepted":
                return
            write.entry.fate = fate
            if self.way is not ByCaller:
                self.ask("service", self._route(write, "check"), {})
            elif fate == "arrived":
                self.ticket_of(write).report(write, {"ok": True})
            else:
                self.ticket_of(write).report(write, {"ok": False, "error": {"code": "BOUNCED", "message": "No."}})

        return self._with_one(which, ["accepted"], end)

    @move
    def the_next_worker_is_late(self):
        """So an approved write is not yet sent when the move after next is made."""
        return self._expect("late")

    @move
    def the_next_worker_dies(self, commits, before=False):
        return self._expect(mishaps.worker_dies(commits, before=before))

    @move
    def customer_writes_amid_the_next_work(self, commits, ticket=0):
        def write():
            self.look()
            self.tickets[ticket].write()

        if not (self._only(OwnLoop) and ticket in self.tickets):
            return False
        return self._expect(mishaps.between_commits(commits, lambda: ticket in self.tickets and write()))

    @move
    def time_passes(self, seconds):
        self.engine.pass_time(seconds)

    # The end of every story.

    def end(self):
        """Once the mishaps stop and people do their part, every write comes to an end, and the record is whole."""
        self.next_mishap, self.is_caller_away, self.bank.mood, self.promise.halted_by = None, False, "pays", ""
        switch.set_paused(SYSTEM, False)
        self.bank.finish_stalled_writes()
        for entry in self.bank.ledger:
            entry.fate = "bounced" if entry.fate == "accepted" else entry.fate
        for _ in range(30):
            self.engine.pass_time(11 * MINUTE)
            self.work()
            if not self.writes(*OPEN, "accepted"):
                break
            for write in self.writes("unknown", "accepted"):
                self._settle("ann", write)
            for write in self.writes("pending"):
                self._approve(NIGHT_SHIFT, write)
        require(not self.writes(*OPEN, "accepted"), "a write never came to an end")
        for ticket in self.tickets.values():
            if self.way is OwnLoop:
                ticket.check_all_was_heard()
            require(all(write.told for write in self.promise.writes_of(ticket.conversation)), "a call has no result")
        require(not Operation.objects.exclude(claim=None).exists(), "a write that has ended still holds its subject")
        traces = list(Task.objects.exclude(trace="").values_list("trace", flat=True))
        require(not traces, f"the engine failed: {traces}")
        problems = verify().problems
        require(not problems, f"the audit log does not verify: {problems}")
        self.met.update(write.state for write in self.promise.writes)
        self.met.update(entry.fate for entry in self.bank.ledger)

    # The moves' small print.

    def _with_one(self, which, states, deed):
        writes = self.writes(*states)
        if writes:
            deed(writes[which % len(writes)])
        return bool(writes)

    def _only(self, way):
        self.ways_part()
        return self.way is way

    def _expect(self, mishap):
        self.ways_part()
        self.next_mishap = mishap
        return False

    def _route(self, write, verb=""):
        return f"operations/{self.operations[write]}/{verb}".rstrip("/")

    def _decide(self, person, write, verb, **body):
        digest = Operation.objects.values_list("digest", flat=True).get(pk=self.operations[write])
        return self.tries(person, self._route(write, verb), {"digest": digest, **body}) is not None

    def _approve(self, people, write):
        for person in people:
            shown = self.ask(person, self._route(write))
            if self.tries(person, self._route(write, "approve"), {"digest": shown["digest"], "seen": shown["seen"]}):
                self.promise.approve(person, write, write.version, shown["summary"])

    def _turn_down(self, person, write, verb, field):
        if self._decide(person, write, verb, **{field: f"Not so, {self.ticket_of(write).word}."}):
            self.promise.turn_down(person, write)

    def _settle(self, person, write):
        """People look in the ledger, and say what they find. They leave a transfer that is still on its way."""
        if write.entry is None or write.entry.fate != "accepted":
            happened = write.entry is not None and write.entry.is_paid
            self.tries(person, self._route(write, "settle"), {"happened": happened, "evidence": "The statement."})

    def _cancel(self, ticket):
        if Task.objects.get(pk=ticket.task).has_ended:
            self.ways_part()  # A session ends by itself when it is idle, and a task of our loop does not.
            return False
        self.ask("service", f"tasks/{ticket.task}/cancel", {})
        self.promise.cancel(ticket.conversation)
        return True

    def _carry_on_as_if_nothing_had_happened(self):
        paid = len(self.bank.ledger)
        with suppress(Conflict):
            switch.set_paused(SYSTEM, False)
        for operation in Operation.objects.filter(state="pending").order_by("pk").values_list("pk", flat=True):
            for person in NIGHT_SHIFT:
                shown = self.ask(person, f"operations/{operation}")
                self.tries(person, f"operations/{operation}/approve", {key: shown[key] for key in ("digest", "seen")})
        self.bank.mood, self.next_mishap = "pays", None
        self.engine.work()
        require(len(self.bank.ledger) == paid, "a write was sent from a database that had gone back in time")

    def _restore(self):
        """The admin then closes the old tickets by the bank's statement, and resumes."""
        restore.recover()
        self.engine.pass_time(11 * MINUTE)
        for task in (
            Task.objects.filter(ended_at=None).exclude(status="recorded").order_by("pk").values_list("pk", flat=True)
        ):
            self.ask("service", f"tasks/{task}/cancel", {})
        taken = {entry.operation for entry in self.bank.ledger if entry.was_taken}
        for operation in Operation.objects.filter(state="unknown").order_by("pk").values_list("pk", flat=True):
            self.ask("ann", f"operations/{operation}/settle", {"happened": operation in taken, "evidence": "Looked."})
        self.promise.halted_by = ""
        switch.set_paused(SYSTEM, False)
