"""The conversation so far, read once for each claim and then extended in memory."""

from collections.abc import Iterable
from decimal import Decimal

from django.utils.crypto import salted_hmac

from loops.core.judge import BudgetUsage
from loops.models import Message, Round, Task, ToolResult
from loops.models.transcript import Entry, turns
from loops.providers import Conversation
from loops.tools.agent import Agent


def user_key(task: Task) -> str:
    """Lets the provider tell requesters apart without learning who they are."""
    return salted_hmac("countersign.requester", str(task.requester_id), algorithm="sha256").hexdigest()[:32]


class History:
    def __init__(self, agent: Agent, task: Task, entries: Iterable[Entry] = (), *, is_sent: bool = False) -> None:
        self.agent, self._task, self._is_sent = agent, task, is_sent
        specs = [tool.spec for tool in agent.tools.values()]
        self.conversation = Conversation(agent.model, agent.system_message, specs, user_key(task))
        self.wire_ids: set[str] = set()
        self._calls: dict[str, tuple[str | None, str | None]] = {}
        self._results: dict[str, ToolResult] = {}
        for entry in entries:
            self.add(entry)

    def add(self, entry: Entry) -> None:
        unseen_before = self.conversation.unseen_pictures
        for turn in turns([entry], with_pictures=self._is_sent and self.agent.model.vision):
            self.conversation.add(turn)
        if isinstance(entry, Message) and self._is_sent:
            self._note_unseen(entry, self.conversation.unseen_pictures - unseen_before)
        if isinstance(entry, Round) and entry.is_accepted:
            for proposal in entry.proposed:
                self.wire_ids.add(proposal.wire_id)
                if proposal.call_id and not self.agent.model.rules.lenient:
                    self._calls.setdefault(proposal.call_id, (proposal.tool, proposal.arguments))
                    self._results.setdefault(proposal.call_id, proposal.result)

    def _note_unseen(self, message: Message, pictures: int) -> None:
        """An approver who sees a picture must not take it for granted that the model saw it too."""
        if pictures > message.unseen_pictures:
            self._task.messages.filter(pk=message.pk).update(unseen_pictures=pictures)

    def stored_result(self, call_id: str | None) -> ToolResult | None:
        """What a call that the judge has accepted as a replay gets."""
        return self._results.get(call_id or "")

    def usage(self, *, requests: int, calls: int, tokens: int, cost: Decimal | None) -> BudgetUsage:
        model, budget, size = self.agent.model, self.agent.budget, self.conversation.size
        return BudgetUsage(
            budget, requests, calls, tokens, cost, size, model.rules.lenient, model.tool_choice, self._calls
        )
