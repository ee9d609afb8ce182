"""Gather the facts about an operation that `loops.policy` rules on. Everyone who needs a ruling asks here."""

from collections.abc import Sequence
from datetime import datetime, timedelta
from functools import cached_property

from django.db.models import BooleanField, Count, Exists, ExpressionWrapper, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Coalesce, StrIndex
from django.db.models.lookups import GreaterThan
from django.utils import timezone

from loops.core.vocabulary import State
from loops.models import batches
from loops.models.accounts import Account, Right
from loops.models.operations import Decision, Operation, Revision, Verdict
from loops.models.rounds import Message
from loops.models.system import WriteSwitch
from loops.models.tasks import Task, name_mark
from loops.policy import rights
from loops.policy.declarations import Approvers
from loops.policy.places import Places, entry_name, escalation_name
from loops.policy.rights import Person
from loops.policy.warnings import VALUES_CHANGED, Others, Surroundings

REPLAYS_LAST = timedelta(days=1)


class Review:
    """What it has read it keeps, so make a new one after a change. To review many, prefetch `decisions__account`."""

    def __init__(self, operation: Operation) -> None:
        self.operation = operation

    @cached_property
    def approvals(self) -> list[Decision]:
        return self.operation.approvals()

    @cached_property
    def places(self) -> Places:
        approvers = {str(decision.account): decision.groups for decision in self.approvals}
        return Places(self.operation.needed, self.operation.escalated_needs, approvers)

    def person(self, account: Account) -> Person:
        operation = self.operation
        missing_team = "" if account.works_for(operation.team) else operation.team
        is_barred = not operation.self_approval and self.is_author(account)
        return Person(account.username, account.may(Right.DECIDE), missing_team, account.groups, is_barred)

    def is_author(self, account: Account) -> bool:
        """They started its task, wrote in it, had someone do either on their behalf, or edited the operation."""
        return account.pk in self._authors or self.operation.task.was_for(account)

    def decision_blocker(self, account: Account) -> str | None:
        return rights.decision_blocker(self.person(account))

    def approval_blocker(self, account: Account) -> str | None:
        return rights.approval_blocker(self.person(account), self.places)

    def settlement_blocker(self, account: Account) -> str | None:
        return rights.settlement_blocker(self.person(account), self.places)

    def has_approved(self, account: Account) -> bool:
        return account.username in self.places.approvers

    def lapsed_approval(self) -> str | None:
        return rights.lapsed_approval([self.person(d.account) for d in self.approvals if d.account], self.places)

    def can_be_approved(self, accounts: Sequence[Account]) -> bool:
        return rights.can_be_approved([self.person(account) for account in accounts], self.places)

    @cached_property
    def surroundings(self) -> Surroundings:
        operation = self.operation
        batch = list(batches.other_writes(operation).values_list("pk", flat=True))
        likeness = {
            "is_repeat": operation.is_repeated_by(),
            "is_hidden": ~Q(team__in=["", operation.team]),
            "in_task": Q(task_id=operation.task_id),
            "in_batch": Q(proposal_id__in=[0, *batch]),
        }
        alike = operation.on_same_subject().values(
            **{k: ExpressionWrapper(q, BooleanField()) for k, q in likeness.items()}
        )
        kinds = alike.values_list(*likeness, "state", "contradicted").annotate(Count("pk")).order_by()
        others = [Others._make([*likes, number, contradicted]) for *likes, contradicted, number in kinds]
        if not batch:
            return Surroundings(others)
        changed = Q(editor__isnull=False) | Q(reason=VALUES_CHANGED, carried_from=None)
        edits = Revision.objects.filter(changed, operation__proposal__in=batches.earlier_writes(operation))
        return Surroundings(others, batches.earlier_failed_writes(operation).count(), edits.count())

    @property
    def seen(self) -> str:
        """Stands for the warnings beside the operation, as its digest stands for the request itself."""
        return self.surroundings.seen(self.operation.task.salt)

    def sent_back_before(self) -> QuerySet[Operation]:
        """Earlier proposals of this tool in the task, which a person sent back with a question."""
        operation = self.operation
        earlier = operation.task.operations.filter(tool=operation.tool, proposal_id__lt=operation.proposal_id)
        return earlier.filter(state=State.SENT_BACK).order_by("id")

    def reason_for_people(self) -> str | None:
        """Why policy may not approve this, whatever its tool's hook says."""
        if reason := self.surroundings.reason_for_people():
            return reason
        if self.operation.task.messages.filter(waiting=True).exists():
            return "The model proposed it without having seen the latest message."
        if self.sent_back_before().exists():
            return "A person sent an earlier proposal back."
        task = self.operation.task  # A restore forgets calls, so an outside agent's replay would look new.
        since = timezone.now() - REPLAYS_LAST if task.is_session else task.created_at
        if WriteSwitch.objects.filter(restored_at__gt=since).exists():
            return "The database was restored from a backup, which may have lost a repeat of it."
        return None

    def escalations(self) -> dict[Approvers, datetime]:
        """When each open entry escalates, of those that have yet to. Its clock began when it was first asked for."""
        if self.operation.approvals_needed == 0:  # Policy approves it, so nobody is asked.
            return {}
        escalated = self.operation.escalated_needs
        ahead = [need for need in self.places.open_needs if need.escalate_to and escalation_name(need) not in escalated]
        first_asked: dict[str, datetime] = {}
        for revision in self.operation.revisions.filter(approvals_needed__gt=0) if ahead else ():
            for need in revision.needed:
                first_asked.setdefault(entry_name(need), revision.created_at)
        return {need: first_asked[entry_name(need)] + timedelta(seconds=need.escalate_after or 0) for need in ahead}

    @cached_property
    def _authors(self) -> set[int | None]:
        operation = self.operation
        editors = (decision.account_id for decision in operation.decisions.all() if decision.verdict == Verdict.EDIT)
        return {operation.task.requester_id, *operation.task.messages.values_list("author_id", flat=True), *editors}


def approvable_by(account: Account) -> Q:
    """`rights.approval_blocker` as a filter on pending operations of the account's teams. A test compares the two."""
    in_a_group = [GreaterThan(StrIndex("open_to", Value(f" {group} ")), 0) for group in account.groups]
    named = Task.objects.filter(GreaterThan(StrIndex("acted_for", Value(name_mark(account.username))), 0))
    asked = (named | Task.objects.filter(requester=account)).filter(pk=OuterRef("task_id"))
    wrote = Message.objects.filter(task=OuterRef("task_id"), author=account)
    edited = Decision.objects.filter(operation=OuterRef("pk"), account=account, verdict=Verdict.EDIT)
    return (
        Q(*in_a_group, open_to="", _connector=Q.OR)
        & (Q(approvals_needed=1) | ~approved_by(account))
        & (Q(self_approval=True) | (~Exists(asked) & ~Exists(wrote) & ~Exists(edited)))
    )


def approved_by(account: Account) -> Exists:
    """Whether the account is among an operation's `approvals`."""
    own = Decision.objects.filter(account=account)
    withdrawn = own.filter(operation=OuterRef("operation"), verdict=Verdict.WITHDRAW, pk__gt=OuterRef("pk"))
    since = Coalesce(OuterRef("carried_from"), OuterRef("revision"))
    return Exists(
        own.filter(~Exists(withdrawn), operation=OuterRef("pk"), verdict=Verdict.APPROVE, revision__gte=since)
    )


def approvers_for(team: str) -> list[Account]:
    return [a for a in Account.objects.filter(is_active=True) if a.may(Right.DECIDE) and a.works_for(team)]
