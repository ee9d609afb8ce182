"""Record agents that run elsewhere, from their requests to a provider or from their traces."""

import re
from collections import defaultdict
from dataclasses import dataclass
from datetime import datetime

from loops.actions import access, limits, reports
from loops.actions.errors import NotFound, TooLarge, TooMany
from loops.ingest.bulk import Row, insert
from loops.ingest.fingerprints import digest_of
from loops.ingest.models import Spans
from loops.ingest.proxy import exchanges, provider_ids
from loops.ingest.proxy.bodies import Ending, Request, read_reply
from loops.ingest.traces import otlp, spans
from loops.models import Account, Actor
from loops.models.db import writing
from loops.runner import agent_registry
from loops.tools.agent import ExternalAgent

MOST_WAITING_SPANS = 20_000  # For each account, as are the bytes.
MOST_WAITING_BYTES = 200_000_000
_RETRY_SECONDS = 5
_NOT_IN_A_NAME = re.compile(r"[^A-Za-z0-9_.-]")
_NO_SUCH_RESPONSE = "The request names a response, item, conversation, file or container that is not this account's."


@dataclass(frozen=True)
class Caller:
    account: Account
    agent: ExternalAgent


def find_caller(actor: Actor, agent_name: str) -> Caller:
    agent = access.find_external_agent(actor, agent_name)
    if agent.upstream is None:
        raise NotFound(f"The agent {agent.name!r} has no upstream to send requests to.")
    return Caller(actor.account, agent)


def owns(caller: Caller, named: provider_ids.Named, *, patient: bool) -> bool:
    """Return True if all that the request names at the provider is this account's, and refuse it if any is another's.

    An id that is not known yet is refused too, unless the caller is `patient`. Then this returns False, since another
    process may be about to store it.
    """
    is_anothers, is_unknown = provider_ids.owners(named, caller.account)
    if is_anothers:
        raise access.OutOfTeam(_NO_SUCH_RESPONSE)
    if is_unknown:
        if patient:
            return False
        raise NotFound(_NO_SUCH_RESPONSE)
    provider_ids.claim_conversations(named, caller.account)
    return True


def read_request(caller: Caller, path: str, body: bytes) -> Request:
    return Request(digest_of(caller.account.pk, caller.agent.name, caller.agent.team), path, body)


def begin(caller: Caller, request: Request, session: str, at: datetime, *, patient: bool) -> exchanges.Begun:
    try:
        with writing(durable=False):
            begun = exchanges.begin(request, caller.account, caller.agent, session, at, patient)
            limits.admit_bytes(caller.agent.team or "", begun.size)
    except TooLarge:
        if session:
            reports.note_unrecorded(caller.account, caller.agent.name, session, request.turns)
        raise
    return begun


def finish(caller: Caller, request: Request, begun: exchanges.Begun | None, ending: Ending) -> None:
    """Store the reply. `begun` is None if the request could not be recorded, and then only the reply's ids are kept."""
    reply = read_reply(request, ending)
    try:
        if begun:
            with writing(durable=False):
                exchanges.finish(begun, reply, ending)
    finally:
        provider_ids.store([*reply.ids, *reply.made], caller.account)


def accept_spans(actor: Actor, received: list[otlp.Received], named_team: str) -> None:
    """Store all of the spans or none. When this returns, they are on disk."""
    access.require_caller(actor, actor.only_agent)
    by_service: dict[str, list[otlp.Received]] = defaultdict(list)
    for each in received:
        by_service[_NOT_IN_A_NAME.sub("-", each.service)[:64] or "unknown_service"].append(each)
    senders = {name: spans.Sender(actor.account.pk, name, _team_of(actor, name, named_team)) for name in by_service}
    rows = [row for name, sender in senders.items() for row in spans.rows_for(sender, by_service[name])]
    if not rows:
        return
    with writing():
        for team in sorted({row.team for row in rows}):
            limits.admit_bytes(team, sum(len(row.data) for row in rows if row.team == team))
        insert([Row(Spans, vars(row)) for row in rows])


def require_room_for_spans(actor: Actor) -> None:
    """Refuse while too many of the account's spans wait for a worker. Ask before the body is read."""
    access.require_caller(actor, actor.only_agent)
    count, size = spans.backlog(actor.account.pk)
    if count >= MOST_WAITING_SPANS or size >= MOST_WAITING_BYTES:
        detail = f"{count:,} of this account's spans still wait for a worker. Try again in {_RETRY_SECONDS} s."
        raise TooMany(detail, _RETRY_SECONDS)


def _team_of(actor: Actor, agent_name: str, named_team: str) -> str:
    access.require_caller(actor, agent_name)
    declared = agent_registry.agents().get(agent_name)
    if isinstance(declared, ExternalAgent):
        team = declared.team or ""
    else:
        team = named_team or access.own_team(actor, "in the header Countersign-Team")
    access.require_caller(actor, agent_name, team)
    return team
