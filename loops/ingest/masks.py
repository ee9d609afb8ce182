"""What another program's transcript must hide."""

from collections.abc import Sequence

from loops.core.masking import Mask
from loops.runner import agent_registry
from loops.transcripts import Message


def widened(mask: Mask, agent_name: str, messages: Sequence[Message], since: int = 0) -> Mask:
    """It hides what its own agent would, and what any agent would whose tools it calls.

    `mask` has already learnt from the messages before the position `since`.
    """
    hiding = [agent for agent in agent_registry.agents().values() if agent.sensitive]
    called = {call.tool for message in messages for call in message.calls} if hiding else set()
    concerned = (agent for agent in hiding if agent.name == agent_name or not called.isdisjoint(agent.tools))
    names = {name for agent in concerned for name in agent.sensitive}
    if not (names or mask):
        return mask
    new = messages[since:] if names <= mask.fields else messages
    arguments = (call.arguments for message in new for call in message.calls)
    results = (result.text for message in new for result in message.results)
    return mask.learn(names, "\n".join([*arguments, *results]))
