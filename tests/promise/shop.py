"""The shop in which every story is set: its tools, and a bank that deduplicates nothing and can misbehave."""

import threading
from concurrent.futures import Future

from loops import Accepted, Allowance, Approvers, Context, Preview, ToolError, read_tool, write_tool
from tests.promise import model
from tests.promise.model import Call, Entry

TIMEOUT = 300

# One secret is declared, one stands in a field whose name gives it away, and one is known only by its digits.
IBAN, PASSWORD, CARD = "DE89370400440532013000", "correct-horse-battery", "4111 1111 1111 1111"
SECRETS = [IBAN, PASSWORD, CARD]
STRANGER = "eve"  # The context hook refuses her.


def refund(order, amount):
    return Call("refund", order, amount)


def credit(order, amount):
    return Call("credit", order, amount)


def payout(payee, amount):
    return Call("payout", payee, amount)


def email(text):
    return Call("email", text)


def arguments_of(call):
    if call.tool == "email":
        return {"text": call.about}
    if call.tool == "payout":
        return {"payee": call.about, "amount": call.amount, "iban": IBAN}
    return {"order_id": call.about, "amount": call.amount}


def call_of(tool, arguments):
    about = arguments.get("order_id") or arguments.get("payee") or arguments["text"]
    return Call(tool, about, arguments.get("amount", 0))


def trusted_context(account, given):
    if account == STRANGER:
        raise ToolError("NOT_YOURS", "This customer is not yours.")
    return given


def who_approves(call):
    if call.amount == model.LARGE:
        return [Approvers("supervisors"), Approvers("finance")]
    if call.amount == model.MEDIUM:
        return Approvers("supervisors", escalate_to="managers", escalate_after=model.ESCALATES_AFTER)
    if call.tool == "refund":
        limits = {"limit": model.ALLOWANCE, "seconds": model.ALLOWANCE_LASTS}
        return Allowance("goodwill", spend=call.amount, **limits, otherwise=Approvers("tier1"))
    return 0


class Bank:
    MOODS = ["declines", "accepts", "pays and hangs up", "hangs up", "stalls"]

    def __init__(self):
        self.ledger = []
        self.mood = "pays"  # What it does with the next write. After that it pays again.
        self.fee = 0  # It is in each preview.
        self.has_stalled = Future()
        self._stalled, self._goes_on = [], threading.Event()

    def preview(self, call):
        if call.amount == model.TOO_MUCH:
            raise ToolError("TOO_MUCH", "That is more than was paid.")
        return f"{call.tool} {call.about.strip()}: {call.amount}, for a fee of {self.fee}"

    def enter(self, operation, call):
        mood, self.mood = self.mood, "pays"
        fates = {"declines": "declined", "accepts": "accepted", "hangs up": "lost", "stalls": "stalled"}
        entry = Entry(operation, call, fates.get(mood, "paid"))
        self.ledger.append(entry)
        if mood == "declines":
            raise ToolError("DECLINED", f"The bank will not pay to {IBAN}.")
        if mood == "accepts":
            return Accepted(f"transfer-{len(self.ledger)}")
        if mood.endswith("hangs up"):
            raise ConnectionError(f"No answer about {IBAN}.")
        if mood == "stalls":
            self._stall()
            entry.fate = "paid"
        return {"paid_to": IBAN}

    def _stall(self):
        goes_on = self._goes_on
        self._stalled.append(threading.current_thread())
        self.has_stalled.set_result(None)
        goes_on.wait()

    def finish_stalled_writes(self):
        """Each thread ends once its late result has been stored."""
        stalled, goes_on = self._stalled, self._goes_on
        self._stalled, self._goes_on = [], threading.Event()
        goes_on.set()
        for thread in stalled:
            thread.join()
        return bool(stalled)

    def find_transfer(self, operation):
        fates = [entry.fate for entry in self.ledger if entry.operation == operation]
        if "bounced" in fates:
            raise ToolError("BOUNCED", "It came back.")
        return {"arrived": True} if "arrived" in fates else None


def tools_of(bank, *, by_caller):
    options = {"timeout": TIMEOUT, "expires": model.EXPIRES_AFTER, "by_caller": by_caller}

    @read_tool(sensitive=["iban"])
    def get_customer() -> dict:
        """Look up the customer."""
        return {"iban": IBAN, "password": PASSWORD}

    def on_an_order(tool):
        @write_tool(name=tool, description=f"Give a {tool} on an order.", subject="order_id", **options)
        def write(ctx: Context, order_id: str, amount: int) -> dict:
            return bank.enter(ctx.operation_id, Call(tool, order_id, amount))

        return write

    @write_tool(sensitive=["iban"], **options)
    def payout(ctx: Context, payee: str, amount: int, iban: str) -> dict:
        """Pay somebody."""
        return bank.enter(ctx.operation_id, Call("payout", payee, amount))

    @write_tool(repeatable=True, **options)
    def email(ctx: Context, text: str) -> dict:
        """Email the customer."""
        return bank.enter(ctx.operation_id, Call("email", text))

    def with_hooks(tool):
        tool.preview(lambda **arguments: Preview(bank.preview(call_of(tool.name, arguments))))
        tool.approvals(lambda **arguments: who_approves(call_of(tool.name, arguments)))
        tool.reconcile(lambda ctx, **arguments: bank.find_transfer(ctx.operation_id))
        return tool

    return [get_customer, *map(with_hooks, [on_an_order("refund"), on_an_order("credit"), payout, email])]
