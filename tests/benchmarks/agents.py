"""The benchmarks' agent. Its write tells the model when it was entered."""

import os
import time

from loops import Agent, Model
from tests.support.bank import Bank

bank = Bank()
bank.after_paying = lambda: {"entered": time.time()}
shop = Agent("shop", model=Model("deepseek-flash", base_url=os.environ["PROVIDER_URL"]), tools=bank.tools)
