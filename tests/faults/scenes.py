"""Scenes, each of which leads straight to a situation that one guard is there for.

Random faults meet such a situation only by luck. So every campaign plays each scene too, and a control plays it with
its guard removed. A scene only acts, and the judge alone says what came of it. On a busy machine a scene can miss, as
when its write times out first. It is then played again.
"""

import time
from collections import Counter
from contextlib import suppress

import psycopg

from tests.faults.pace import STUCK_SECONDS, Stuck
from tests.faults.world import PAID, UNPAID
from tests.support.product import eventually

TRIES = 20
_LOCK_TASK = "SELECT id FROM loops_task WHERE id = %s FOR NO KEY UPDATE"
_CUT_WAITERS = "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE %s = ANY(pg_blocking_pids(pid))"
_PENDING = "SELECT id FROM loops_operation WHERE task_id = %s AND state = 'pending'"
_TAKEN_BY_THE_BANK = """SELECT id FROM loops_operation
    WHERE id = ANY(%s) AND (accepted_at IS NOT NULL OR state = 'succeeded')"""
_ABOUT_TO_BE_SENT = "SELECT id FROM loops_operation WHERE id = ANY(%s) AND state = 'approved' AND queued_at IS NULL"


class Missed(Exception):
    """The situation did not come about."""


class Scenes:
    def __init__(self, campaign):
        self.campaign, self.installation = campaign, campaign.installation
        self.bank, self.chaos, self.records = campaign.bank, campaign.chaos, campaign.records
        self.outsiders, self.known = campaign.outsiders, campaign.known
        self.first, self.second, self.third = campaign.approvers
        self.played, self._orders = Counter(), 0

    def play(self, name):
        """Play the scene until it has come about, each time to the end of its tasks."""
        for _ in range(TRIES):
            with suppress(Missed):
                getattr(self, name)()
                self._see_through()
                self.played[name] += 1
                return
            self._see_through()
        raise Stuck(f"a scene never came about: {name}")

    # What people do.

    def approval_withdrawn(self):
        operation = self._request("refund", 250)
        self.first.approve(operation)
        self.first.withdraw(operation)
        self._pay_with(operation, self.second, self.third)

    def message_after_approval(self):
        operation = self._request("refund", 250)
        self.first.approve(operation)
        self.first.write_to(operation["task"], if_busy="queue")
        self._pay_with(operation, self.second, self.third)

    def edit_before_approval(self):
        operation = self._request("refund", 150)
        self.second.edit(operation, 160)
        self.first.approve(operation)
        self._pay_with(operation, self.third)

    # What policy and the bank do.

    def allowance_used_up(self):
        customer = self._new_order()
        for amount in (200, 201):
            _, ref = self.start("credit", amount, customer)
            self._require_payment(ref)

    def wire_comes_back(self):
        """The bank returns the wires whose amounts divide by three."""
        returned, paid = self._request("wire", 30), self._request("wire", 31)
        self.first.approve(returned)
        self._pay_with(paid, self.first)
        if len(self.records.ids(_TAKEN_BY_THE_BANK, [returned["id"], paid["id"]])) < 2:
            raise Missed

    # What outside agents do. They send every request twice.

    def call_replayed(self):
        self._require_outside_payment(self.outsiders.release("api refund"))

    def mcp_call_repeated(self):
        """Nobody decides until the call has been made twice."""
        number = self.outsiders.release("mcp voucher leaves")
        self._wait_until_away(number)
        self.outsiders.call_back(number)
        self._require_outside_payment(number)

    def agent_leaves_and_claims(self):
        """Its write is approved while it is away, and it comes back to a new web server."""
        number = self.outsiders.release("api transfer leaves")
        self._wait_until_away(number)
        try:
            [session] = self.records.ids("SELECT id FROM loops_task WHERE reference = %s", f"api {number}")
            self.first.approve(self._pending(session))
            self.chaos.server.kill()
            self.chaos.server = self.installation.start_server()
        finally:
            self.outsiders.call_back(number)
        self._require_outside_payment(number)

    # Faults.

    def worker_killed_after_paying(self):
        operation = self._request("voucher", 10)
        self.known.wait_until_stored()
        with self.bank.holding(PAID) as hold:
            self.first.approve(operation)
            self._wait_until_held(hold, operation)
            self.chaos.replace(hold.pid)

    def connection_cut_while_storing(self):
        """The worker is made to wait for its task's lock, so that the cut meets the very statement."""
        operation = self._request("refund", 150)
        with psycopg.connect(self.installation.database_url) as locking:
            with self.bank.holding(PAID) as hold:
                self.first.approve(operation)
                self._wait_until_held(hold, operation)
                locking.execute(_LOCK_TASK, [operation["task"]])
            eventually(lambda: operation["id"] in self.known.known_to(), STUCK_SECONDS)
            eventually(lambda: self.records.rows(_CUT_WAITERS, locking.info.backend_pid), STUCK_SECONDS)

    def tool_outlasts_its_timeout(self):
        operation = self._request("refund", 150)
        with self.bank.holding(UNPAID) as hold:
            self.first.approve(operation)
            self._wait_until_held(hold, operation)
            is_stalled = self.chaos.stall(hold)
        eventually(lambda: operation["id"] in self.known.known_to(), STUCK_SECONDS)
        if not is_stalled:
            raise Missed

    def database_goes_back(self):
        """Two writes are paid after a snapshot, which then takes the database's place under the running processes.

        One is approved in the snapshot, and a person approves the other again. Only then does an admin restore it.
        """
        approved, pending = self._request("voucher", 10), self._request("refund", 150)
        both = {approved["id"], pending["id"]}
        self.chaos.stop_workers()
        self.first.approve(approved)
        self.chaos.stop_processes()
        self.installation.take_snapshot("earlier")
        self.chaos.start_processes()
        self._pay_with(pending, self.first)
        if not self.bank.has_paid(approved["id"]):
            raise Missed
        self.known.wait_until_stored()
        self.known.note_going_back(both)
        self.installation.go_back_to("earlier")
        self.first.approve(self.first.insist(f"/operations/{pending['id']}"))
        eventually(lambda: not self.records.ids(_ABOUT_TO_BE_SENT, list(both)), STUCK_SECONDS)
        time.sleep(0.5)  # A write that has been dispatched gets the time to reach the bank.
        self.chaos.stop_processes()
        self.installation.output_of("restore")
        self.chaos.start_processes()
        self.installation.output_of("resume")

    # The steps that scenes share.

    def _new_order(self):
        self._orders += 1
        return f"scene {self._orders}"

    def start(self, tool, amount, order=None):
        """Start a task that proposes just this write, and return the task's id and the write's `ref`."""
        prompt = self._new_order()
        payment = {"order": order or prompt, "amount": amount, "ref": f"{prompt} {tool}"}
        self.campaign.script.writes[prompt] = tool, payment
        return self.campaign.operator.start(prompt), payment["ref"]

    def _request(self, tool, amount):
        """Return the write of a new task, once it waits for a person."""
        task, _ = self.start(tool, amount)
        return self._pending(task)

    def _pending(self, task):
        self._wait(lambda: self.records.ids(_PENDING, task), task)
        [operation] = self.records.ids(_PENDING, task)
        return self.first.insist(f"/operations/{operation}")

    def _pay_with(self, operation, *approvers):
        """Each approves the write as it stands, if it still needs that."""
        for approver in approvers:
            current = approver.insist(f"/operations/{operation['id']}")
            if current["state"] == "pending":
                approver.approve(current)
        self._see_through()
        if not self.bank.has_paid(operation["id"]):
            raise Missed

    def _require_payment(self, ref_begins):
        self._see_through()
        if not any(payment["ref"].startswith(ref_begins) for payment in self.bank.ledger):
            raise Missed

    def _require_outside_payment(self, number):
        self._require_payment((f"api {number} ", f"mcp {number} "))

    def _wait_until_away(self, number):
        def is_over():
            return f"session {number}" not in self.outsiders.unfinished()

        eventually(lambda: self.outsiders.is_away(number) or is_over(), STUCK_SECONDS)
        if is_over():
            raise Missed

    def _wait_until_held(self, hold, operation):
        """A write that goes back to people, or whose outcome is in doubt before it reaches the bank, is a miss."""
        on_its_way = "SELECT id FROM loops_operation WHERE id = %s AND state IN ('approved', 'dispatched')"
        eventually(lambda: hold.reached.is_set() or not self.records.ids(on_its_way, operation["id"]), STUCK_SECONDS)
        if not hold.reached.is_set():
            raise Missed

    def _wait(self, condition, task):
        """It is a miss if the task comes to rest first."""
        eventually(lambda: condition() or task not in self.records.unfinished_tasks(), STUCK_SECONDS)
        if not condition():
            raise Missed

    def _see_through(self):
        self.campaign.wait_for_rest(meanwhile=self._decide_what_waits)

    def _decide_what_waits(self):
        if self.records.ids("SELECT id FROM loops_operation WHERE state IN ('pending', 'unknown')"):
            for approver in self.campaign.approvers:
                approver.go_through_inbox(self.bank, is_careful=True)


OPENING = (
    "approval_withdrawn",
    "message_after_approval",
    "edit_before_approval",
    "allowance_used_up",
    "wire_comes_back",
    "call_replayed",
    "mcp_call_repeated",
    "agent_leaves_and_claims",
    "worker_killed_after_paying",
    "connection_cut_while_storing",
    "tool_outlasts_its_timeout",
)
# For a day after a restore, policy approves nothing. So this scene comes last.
ENDING = "database_goes_back"
