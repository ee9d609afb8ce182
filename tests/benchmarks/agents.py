"""The benchmarks' agents. The shop's write tells the model when it was entered."""

import os
import time

from loops import Agent, Budget, ExternalAgent, Model, read_tool
from tests.support.bank import Bank

bank = Bank(self_approval=True)  # One account both asks and approves.
bank.before_paying = lambda: time.sleep(float(os.environ.get("REFUND_SECONDS", 0)))
bank.after_paying = lambda: {"entered": time.time()}
shop = Agent("shop", model=Model("deepseek-flash", base_url=os.environ["PROVIDER_URL"]), tools=bank.tools)


@read_tool
def read_page(key: str) -> str:
    """Read one kilobyte."""
    return "x" * 1024


reader = Agent("reader", model=shop.model, tools=[read_page], budget=Budget(requests=101, calls=200))
desk = ExternalAgent("desk", tools=[read_page, *bank.tools])
talker = Agent("talker", model=Model("deepseek-flash", base_url=os.environ["PROVIDER_URL"], stream=True), tools=[])
