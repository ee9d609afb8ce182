"""A tool that moves money, for the tests of amounts, statements and samples."""

from decimal import Decimal
from itertools import count

from loops import Preview, write_tool
from loops.core import jsontext
from loops.providers.scripted import answer, call, propose


class Till:
    """Set `reply`, `found` or `fee` to change what the tool, its reconcile hook or its preview gives."""

    def __init__(self, engine, name="pay", agent="shop", **options):
        self.engine, self.name, self.agent = engine, name, agent
        self.reply, self.found, self.fee = dict, None, 0
        self._orders = count(1001)

        @write_tool(**{"name": name, "subject": "order_id", "service_reference": "id", **options})
        def pay(order_id: str, amount: Decimal, currency: str) -> dict:
            """Pay the customer."""
            return self.reply()

        @pay.preview
        def describe(order_id: str, amount: Decimal, currency: str) -> Preview:
            return Preview(f"Pay for order {order_id}", amount=amount + self.fee, currency=currency)

        @pay.reconcile
        def find(order_id: str, amount: Decimal, currency: str) -> dict | None:
            return self.found

        self.tool = pay
        engine.serve(pay, name=agent)

    def pending(self, amount="12.50", currency="EUR", order_id=None, **options):
        arguments = {"order_id": order_id or f"A-{next(self._orders)}", "amount": Decimal(amount), "currency": currency}
        self.engine.provider.script.clear()
        task = self.engine.run(
            propose(call(self.name, jsontext.dumps(arguments))), answer("Done."), agent=self.agent, **options
        )
        return task.operations.get()

    def paid(self, reference, amount="12.50", currency="EUR", **options):
        self.reply = lambda: {"id": reference}
        return self.engine.approve(self.pending(amount, currency, **options))
