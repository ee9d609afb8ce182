"""Short ways to ask for a write and to decide on it, for tests on the `engine` fixture."""

import html
import itertools
import re
from functools import partial

from loops.actions import decisions
from loops.models.review import Review
from tests.support.bank import refund_call
from tests.support.provider import answer, propose

_orders = itertools.count()


def ask(engine, amount=10, order_id=None, **options):
    """A refund's operation. Unless an order is named, it is no repeat of another. The model then says "Done."."""
    engine.provider.fallback = lambda _: answer("Done.")
    return engine.run(propose(refund_call(amount, order_id or f"O{next(_orders)}")), **options).operations.get()


def member(engine, name, *groups):
    return engine.actor(name, "approver", groups=groups)


def decide(action, actor, operation, *more):
    """On the operation as it stands now. No worker runs. Returns it, refreshed."""
    operation.refresh_from_db()
    action(actor, operation.pk, operation.digest, *more)
    operation.refresh_from_db()
    return operation


def approve(actor, operation):
    """With the warnings that stand beside it now, as a page sends them."""
    return decide(partial(decisions.approve, seen=Review(now(operation)).seen), actor, operation)


def now(operation):
    operation.refresh_from_db()
    return operation


def words(response):
    return " ".join(html.unescape(re.sub("<[^>]+>", " ", response.text)).split())
