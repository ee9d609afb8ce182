"""The conversation so far, read once for each lease and then extended in memory."""

from collections.abc import Iterable
from decimal import Decimal

from django.utils.crypto import salted_hmac

from loops.core.judge import BudgetUsage
from loops.models import Message, Round, Task, ToolResult
from loops.models.transcript import Entry, turns
from loops.providers import Conversation
from loops.tools.agent import Agent


def user_key(task: Task) -> str:
    """Return a key by which the provider can tell requesters apart, without learning who they are."""
    return salted_hmac("countersign.requester", str(task.requester_id), algorithm="sha256").hexdigest()[:32]


class History:
    """`is_sent` says that the model will really be sent this history. Only then are its pictures loaded.

    It also keeps the ids of earlier calls, by which the judge tells a replayed call from a new one.
    """

    def __init__(self, agent: Agent, task: Task, entries: Iterable[Entry] = (), *, is_sent: bool = False) -> None:
        self.agent = agent
        self._task = task
        self._is_sent = is_sent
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
        """Store how many of the message's pictures the model was not sent, since an approver may assume that it saw
        all.
        """
        if pictures > message.unseen_pictures:
            self._task.messages.filter(pk=message.pk).update(unseen_pictures=pictures)

    def stored_result(self, call_id: str | None) -> ToolResult | None:
        """Return the result of the earlier call with this id. A call that replays it gets the same."""
        return self._results.get(call_id or "")

    def usage(self, *, requests: int, calls: int, tokens: int, cost: Decimal | None) -> BudgetUsage:
        model = self.agent.model
        return BudgetUsage(
            self.agent.budget,
            requests,
            calls,
            tokens,
            cost,
            self.conversation.size,
            model.rules.lenient,
            model.tool_choice,
            self._calls,
        )
