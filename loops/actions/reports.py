"""An outside agent reports its conversation: with a call, or on its own when the customer writes meanwhile."""

import io
import json
from collections.abc import Sequence
from typing import Any, NamedTuple

from loops import conversation, masks, transcripts
from loops.actions import access, limits
from loops.actions.errors import Invalid, TooLarge
from loops.actions.messages import noting_refusal
from loops.core.histories import Turn
from loops.core.jsontext import byte_size
from loops.models import Account, Actor, Origin, Task
from loops.runner import messages, tasks
from loops.transcripts.readers.parts import mapping, string

MOST_MESSAGES = 10_000


class History(NamedTuple):
    turns: list[Turn]  # What the customer and the main agent said. The calls that matter come through the gate.
    messages: list[transcripts.Message]  # All of it. Its results are not kept, but a turn may repeat their secrets.


def add_messages(actor: Actor, agent_name: str, session_name: str, reported: Any) -> Task | None:
    """Store what is new in the reported conversation. Return the session, or None if this account has none so named."""
    agent = access.find_external_agent(actor, agent_name)
    found = Task.objects.session(Origin.GATE, actor.account, agent.name, session_name)
    if found is None or not actor.account.works_for(found.team):
        return None
    with noting_refusal(found.pk, TooLarge):
        history = read_history(reported)
        with tasks.locked(found.pk) as session:
            if session.erased_at:
                return None
            hear_without_call(session, history, may_be_old=False)
    return session


def read_history(reported: Any) -> History:
    if not reported:
        return History([], [])
    if isinstance(reported, list):
        _require_few(len(reported))
    try:  # With `json`, because frameworks write NaN in their metadata.
        text = reported if isinstance(reported, str) else json.dumps(reported, default=str)
        turns = [turn for read in transcripts.read(io.BytesIO(text.encode(errors="replace"))) for turn in read.turns()]
    except (transcripts.UnreadableError, RecursionError) as error:
        raise Invalid(f"The messages cannot be read as a conversation: {error}") from None
    _require_few(len(turns))
    return History(_said_in(turns), [message for turn in turns for message in turn.messages])


def note_unrecorded(account: Account, agent_name: str, session_name: str, turns: Sequence[transcripts.Turn]) -> None:
    """Tell the session of a request that a limit kept from being recorded.

    If the customer says something new in it, the approvals that were given before cannot stand.
    """
    found = Task.objects.session(Origin.GATE, account, agent_name, session_name)
    if found is None:
        return
    with tasks.locked(found.pk) as session:
        new = conversation.read_report(session, _said_in(turns), may_be_old=True).new
        if session.is_under_way and any(message.role == "user" for message in new):
            messages.note_refused(session)


def hear(session: Task, history: History, *, may_be_old: bool) -> conversation.Report:
    """Store what is new in the history. Call this with the session locked, in the transaction that stores a call."""
    report = _read(session, history, may_be_old=may_be_old)
    _store(session, report)
    return report


def hear_without_call(session: Task, history: History, *, may_be_old: bool) -> None:
    """Store what is new in the history, if the customer has written or the agent has answered.

    Call this with the session locked. The agent's own words never continue a session that has ended.
    """
    report = _read(session, history, may_be_old=may_be_old)
    has_written = any(message.role == "user" for message in report.new)
    if not has_written and (may_be_old or not _is_answer(session, report)):
        return
    _store(session, report)
    if session.has_ended:
        tasks.reopen(session)
    else:
        tasks.note_change(session)


def _is_answer(session: Task, report: conversation.Report) -> bool:
    """Whether the agent's new words are the last ones: it has seen all that the customer wrote, and no call is open."""
    if not report.new or report.first_unseen is not None or session.has_ended:
        return False
    return not session.proposals.filter(result=None).exists()


def _read(session: Task, history: History, *, may_be_old: bool) -> conversation.Report:
    if history.messages:
        session.widen_mask(masks.widened(session.stored_mask, session.agent, history.messages, is_whole=False))
    return conversation.read_report(session, history.turns, may_be_old=may_be_old)


def _store(session: Task, report: conversation.Report) -> None:
    if report.new:
        limits.admit_bytes(session.team, sum(byte_size(message.text) for message in report.new))
        messages.hear(session, report.new)


def _require_few(count: int) -> None:
    if count > MOST_MESSAGES:
        raise TooLarge(f"There are {count:,} messages, and the limit is {MOST_MESSAGES:,}. Send only the latest.")


def _said_in(turns: Sequence[transcripts.Turn]) -> list[Turn]:
    spoken = (turn for turn in turns if turn.role in ("user", "assistant") and not turn.sub_agent)
    return [Turn(turn.role == "user", turn.words, _id_of(turn)) for turn in spoken if turn.words.strip()]


def _id_of(turn: transcripts.Turn) -> str:
    """Return the message's id, if it has one. LangChain keeps it one level down when it writes a message out."""
    entry = mapping(turn.messages[0].raw)
    places = (entry, mapping(entry.get("kwargs")), mapping(entry.get("data")))
    for place in places:
        if found := string(place.get("id")):
            return found
    return ""
