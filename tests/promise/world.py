"""Where a story plays: the real engine, its staff and customers, a bank, and the promise that judges them."""

from collections import Counter
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import nullcontext

from django.test import Client
from django.utils import timezone

from loops.actions import accounts
from loops.insight import indexer
from loops.models import SYSTEM, Operation, Proposal, Task
from loops.runner import agent_registry
from loops.runner.writes import dispatch
from tests.promise import leaks, mishaps, shop
from tests.promise.model import OPEN, Promise, require
from tests.promise.ways import WAYS

STAFF = {
    "tia": ["tier1"],
    "sue": ["supervisors"],
    "fin": ["finance"],
    "bo": ["tier1", "supervisors", "finance"],
    "max": ["managers"],
}
NIGHT_SHIFT = {name: ["tier1", "supervisors", "finance"] for name in ("ann", "zed")}  # They finish what is left.
TEAMS = {"shop": None, "outlet": "north"}  # Each agent's.
TICKETS = [("shop", ""), ("outlet", ""), ("shop", "bo")]  # Each one's agent, and on whose behalf it is opened.


class World:
    def __init__(self, engine, way):
        self.engine, self.way, self.bank = engine, WAYS[way], shop.Bank()
        self.promise = Promise(lambda: timezone.now().timestamp(), STAFF | NIGHT_SHIFT)
        self.tickets = {}  # The present one of each customer.
        self.every_ticket = []
        self.operations = {}  # The id of each write's.
        self.first_read = {}  # Each request as it was first offered, which somebody may still have on their screen.
        self.is_caller_away = False
        self.next_mishap = None
        self.have_ways_parted = False
        self.met = Counter()  # What has happened, to show that a run met what it is about.
        self._tokens, self._entries_judged, self._pages_read = {}, 0, 0

        tools = shop.tools_of(self.bank, by_caller=self.way.by_caller)
        for name, team in TEAMS.items():
            declared = self.way.declare(name, self, tools=tools, team=team, context=shop.trusted_context)
            agent_registry.agents()[name] = declared
        for name, groups in self.promise.groups.items():
            self._hire(name, ["approver", "operator"], groups)
        for name in ("service", shop.STRANGER):
            self._hire(name, ["operator"])
        self._hire("root", ["admin", "approver", "developer", "auditor"])
        self._api, self._browser = Client(), Client(headers={"Authorization": f"Bearer {self.token('root')}"})

    def _hire(self, name, roles, groups=()):
        account = accounts.create(SYSTEM, name, None, roles, ["north"], groups)
        self._tokens[name] = accounts.issue_token(SYSTEM, account, may_decide=True, never_expires=True)

    def ticket(self, number):
        if number not in self.tickets:
            mishap, self.next_mishap = self.next_mishap, None
            self.tickets[number] = self.way(self, *TICKETS[number])
            self.every_ticket.append(self.tickets[number])
            self.tickets[number].open()
            self.next_mishap = mishap
        return self.tickets[number]

    def ticket_of(self, write):
        return next(ticket for ticket in self.every_ticket if ticket.conversation is write.conversation)

    def writes(self, *states):
        """The operations in these states, or in any, oldest first."""
        kept = [write for write in self.promise.writes if write.state and not write.conversation.is_erased]
        return sorted((write for write in kept if not states or write.state in states), key=lambda write: write.when)

    # Requests.

    def token(self, name):
        return self._tokens[name]

    def tries(self, name, route, body=None):
        """The API's answer, or None if it refuses. With no body it is a GET."""
        path, headers = f"/api/v1/{route}", {"Authorization": f"Bearer {self.token(name)}"}
        if body is None:
            response = self._api.get(path, headers=headers)
        else:
            response = self._api.post(path, body, "application/json", headers=headers)
        self.last_answer = response.text
        assert response.status_code in (200, 201, 403, 409, 413, 429), response.text
        return response.json() if response.status_code < 300 else None

    def ask(self, name, route, body=None):
        answer = self.tries(name, route, body)
        require(answer is not None, f"{route} was refused: {self.last_answer}")
        return answer

    # What follows each move.

    def work(self):
        for _ in range(100):
            if not self.let_workers_work():
                return
            if self.is_caller_away or not any(ticket.catch_up() for ticket in self.tickets.values()):
                self.look()
                return
        raise AssertionError("The callers never came to rest.")

    def let_workers_work(self):
        """False if a mishap has kept them from finishing."""
        self.look()
        mishap, self.next_mishap = self.next_mishap, None
        if mishap != "late":
            dispatch.renew_overruns()
            with mishaps.no_waiting_for(self.bank, self.engine), mishap or nullcontext():
                self.engine.work()
        self.look()
        return mishap is None

    def alongside(self, request):
        """Make a request that waits for a worker."""
        with ThreadPoolExecutor(1) as thread:
            answer = thread.submit(request)
            while not wait([answer], 0.01).done:
                self.let_workers_work()
        return answer.result()

    def look(self):
        """Checks 1 and 2. Tell the promise what the record and the ledger have gained, and let it judge that."""
        known = {call_id: write for ticket in self.tickets.values() for call_id, write in ticket.writes.items()}
        columns = "call_id", "operation__id", "operation__state", "operation__dispatched_at"
        rows = Proposal.objects.filter(call_id__in=known).exclude(task__status="recorded").values_list(*columns)
        rows = {known[call_id]: row for call_id, *row in rows.order_by("id")}
        self.operations |= {write: operation for write, (operation, _, _) in rows.items() if operation}

        def note(writes):
            for write in writes:
                if write not in self.promise.writes:
                    self.promise.writes.append(write)
                write.state = rows[write][1] or ""
                if write.state and not write.offered_at:
                    self.promise.offer(write)

        def send(write):
            # Other new writes may have become operations only after this one was sent, so they are noted later.
            note([each for each in rows if each.conversation is write.conversation and each.reply <= write.reply])
            if not write.sent_at:
                self.promise.send(write, self.bank.preview(write.call))
                self._note_grounds(write)

        note([write for write in rows if write.state])
        by_operation = {operation: write for write, operation in self.operations.items()}
        for entry in self.bank.ledger[self._entries_judged :]:
            self._entries_judged += 1
            send(by_operation[entry.operation])
            self.promise.enter(by_operation[entry.operation], entry)
        for write, (_, _, dispatched_at) in rows.items():
            if dispatched_at and not write.sent_at:
                send(write)
        note(rows)
        self.promise.check_what_was_told()
        for write in self.writes("pending"):
            if write not in self.first_read:
                digest, summary = Operation.objects.values_list("digest", "summary").get(pk=self.operations[write])
                self.first_read[write] = write.version, digest, summary

    def _note_grounds(self, write):
        if any(other.state in OPEN for other in self.promise.earlier_than(write)):
            self.ways_part()  # At the gate a write may overtake another, and in our loop it may not.
        self.met[f"{write.call.tool} by policy" if write.by_policy else f"{write.call.amount} by people"] += 1

    def browse(self, pages=None):
        """Check 3. A page is slow to make, so each move reads the next of them. With no number, all are read."""
        indexer.catch_up()
        operations = [self.operations[write] for write in self.writes()]
        routes = leaks.routes(Task.objects.order_by("created_at").values_list("pk", flat=True), operations)
        self._browser.force_login(self.engine.actor("root").account, "django.contrib.auth.backends.ModelBackend")
        for _ in range(pages or len(routes)):
            self._pages_read += 1
            place = self._pages_read if pages is None else self._pages_read * 7919  # A prime, to stride through them.
            leaks.check_route(self._browser, routes[place % len(routes)])

    def payments(self):
        """For check 4. Tickets go on side by side, so the order of their payments does not count."""
        return sorted((entry.call, entry.fate) for entry in self.bank.ledger)

    def ways_part(self):
        self.have_ways_parted = True
