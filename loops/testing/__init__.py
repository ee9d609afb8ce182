"""Test an agent on the real engine, with a scripted model, a scratch database and no server.

    task = run(support, "Refund A1.", call("refund", {"order_id": "A1", "amount": 20}), "It is refunded.")
    assert task.pending.summary == "Refund $20 on order A1"
    task.approve()
    assert task.answer == "It is refunded."

docs/testing.md is the manual.
"""

from typing import TYPE_CHECKING, Any

from loops.actions.errors import Refusal
from loops.testing._scratch import set_up
from loops.testing._script import Reply, Script, call
from loops.tools.agent import Agent

if TYPE_CHECKING:
    from loops.testing._task import ScriptedTask

__all__ = ["Refusal", "call", "run"]


def run(
    agent: Agent,
    prompt: str,
    *replies: Reply,
    context: dict[str, Any] | None = None,
    user: str = "tester",
    live: bool = True,
    on_behalf_of: str = "",
    after: "ScriptedTask | None" = None,
) -> "ScriptedTask":
    """Start a task, and work until it ends or waits for a person.

    The model gives `replies` in turn: text is an answer, a `call` or a list of calls is a round, and a dict is a whole
    Chat Completions reply. With `live=False` no tool, tool hook or context hook runs, and calls get their `result`.

    Each task starts in a world of its own. With `after` it shares that task's writes, allowances, groups and clock.
    """
    __tracebackhide__ = True
    script = Script(agent, replies, live)
    set_up()
    from loops.testing._task import ScriptedTask  # Models can be imported only now.
    from loops.testing._world import World

    return ScriptedTask(script, prompt, context, user, on_behalf_of, after.world if after else World())
