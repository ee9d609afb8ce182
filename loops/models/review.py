"""Gather the facts about an operation that `loops.policy` rules on. Everyone who needs a ruling asks here."""

from collections.abc import Sequence
from dataclasses import replace
from datetime import datetime, timedelta
from functools import cached_property

from django.db.models import BooleanField, Count, Exists, ExpressionWrapper, OuterRef, Q, QuerySet, Value
from django.db.models.functions import Coalesce, StrIndex
from django.db.models.lookups import Exact, GreaterThan
from django.utils import timezone

from loops.core import jsontext
from loops.core.digests import digest
from loops.core.sameness import same_values
from loops.core.vocabulary import SENT, State
from loops.models import batches, erased_writes
from loops.models.accounts import Account, Passkey, Right
from loops.models.operations import Decision, Operation, Revision, Verdict
from loops.models.tasks import name_mark
from loops.policy import authors, rights
from loops.policy.declarations import Approvers
from loops.policy.quorum import Quorum, entry_name, escalation_name
from loops.policy.rights import Person
from loops.policy.warnings import VALUES_CHANGED, Others, Surroundings

RECENTLY = timedelta(days=30)
_DICTATING = (Verdict.EDIT, Verdict.SEND_BACK, Verdict.REJECT)


class Review:
    """One operation, as it stands now.

    It keeps what it has read, so make a new one after a change. To review many, prefetch `decisions__account`.
    """

    def __init__(self, operation: Operation) -> None:
        self.operation = operation

    @cached_property
    def approvals(self) -> list[Decision]:
        return self.operation.approvals()

    @cached_property
    def quorum(self) -> Quorum:
        approvers = {str(decision.account): decision.groups for decision in self.approvals}
        signers = [str(decision.account) for decision in self.approvals if decision.signature]
        return Quorum(self.operation.needed, self.operation.escalated_needs, approvers, signers)

    def person(self, account: Account) -> Person:
        operation = self.operation
        missing_team = "" if account.works_for(operation.team) else operation.team
        is_barred = not operation.self_approval and self.is_author(account)
        has_passkey = account.pk in self._passkey_holders
        return Person(account.username, account.may(Right.DECIDE), missing_team, account.groups, is_barred, has_passkey)

    def is_author(self, account: Account) -> bool:
        """Whether the account is among its `authors`, or someone has acted in its conversation on their behalf."""
        return f" {account.pk} " in self.operation.authors or self.operation.task.was_for(account)

    def decision_blocker(self, account: Account) -> str | None:
        return rights.decision_blocker(self.person(account))

    def approval_blocker(self, account: Account) -> str | None:
        return rights.approval_blocker(self.person(account), self.quorum)

    def advice_for(self, account: Account) -> str:
        """Tell an approver whose own approval is refused who else could give one."""
        able = [each.username for each in self._colleagues if not self.approval_blocker(each)]
        advice = f"{rights.either(able)} can approve it." if able else "Nobody else can approve it yet: ask an admin."
        if not able and self.waits_for_passkeys():
            advice = "Nobody else who may approve it has a passkey yet."
        if self.person(account).is_barred_author and account.may(Right.DEBUG):
            advice += " To let one person both ask and approve, declare the tool with self_approval=True."
        return advice

    def settlement_blocker(self, account: Account) -> str | None:
        return rights.settlement_blocker(self.person(account), self.quorum)

    def denial_blocker(self, account: Account) -> str | None:
        """Why this account may say only that the write happened, and not that it did not."""
        person = self.person(account)
        colleagues = [self.person(each) for each in self._colleagues] if person.is_barred_author else []
        return rights.denial_blocker(person, self.quorum, colleagues)

    def needs_the_approval_of(self, account: Account) -> bool:
        """Whether nobody could approve such a write any more, once this account has become an author of it."""
        if self.operation.self_approval or self.person(account).is_barred_author:
            return False
        others = [each for each in self._colleagues if each != account]
        return self.can_be_approved(self._colleagues) and not self.can_be_approved(others)

    def has_approved(self, account: Account) -> bool:
        return account.username in self.quorum.approvers

    def lapsed_approval(self) -> str | None:
        signers = {each.signature["passkey"]: str(each.account) for each in self.approvals if each.signature}
        removed = Passkey.objects.filter(pk__in=signers, removed_at__isnull=False).order_by("pk") if signers else ()
        people = [self.person(each.account) for each in self.approvals if each.account]
        return rights.lapsed_approval(people, self.quorum, [signers[passkey.pk] for passkey in removed])

    def asks_signature_of(self, account: Account) -> bool:
        """Whether the page should have this account's passkey sign its approval."""
        return account.pk in self._passkey_holders and self.quorum.takes_signature_from(account.groups)

    def lacks_only_a_passkey(self, account: Account) -> bool:
        """Whether this account, which may not approve it, could with a passkey."""
        return not rights.approval_blocker(replace(self.person(account), has_passkey=True), self.quorum)

    def waits_for_passkeys(self) -> bool:
        """Whether nobody can approve it, but today's approvers could if they added passkeys."""
        if not self.quorum.needs_passkey or self.can_be_approved(self._colleagues):
            return False
        equipped = [replace(self.person(account), has_passkey=True) for account in self._colleagues]
        return rights.can_be_approved(equipped, self.quorum)

    def can_be_approved(self, accounts: Sequence[Account]) -> bool:
        return rights.can_be_approved([self.person(account) for account in accounts], self.quorum)

    @cached_property
    def surroundings(self) -> Surroundings:
        operation = self.operation
        batch = list(batches.other_writes(operation).values_list("pk", flat=True))
        others = [each for writes, is_repeat in self._alike for each in self._in_kinds(writes, is_repeat, batch)]
        around = Surroundings(
            others, has_missed_message=operation.task.has_missed_message, unknown_names=self._unknown_names()
        )
        if not batch:
            return around
        changed = Q(editor__isnull=False) | Q(reason=VALUES_CHANGED, carried_from=None)
        edits = Revision.objects.filter(changed, operation__proposal__in=batches.earlier_writes(operation))
        failed = batches.earlier_failed_writes(operation)
        return replace(around, earlier_failed=failed.count(), earlier_edits=edits.count())

    @cached_property
    def which_repeats_sent(self) -> str:
        """A digest that changes whenever a repeat is sent, or is contradicted after that."""
        if not self.surroundings.sent_repeats:
            return ""
        sent = (writes.filter(is_repeat, state__in=SENT) for writes, is_repeat in self._alike)
        return digest(sorted(each for writes in sent for each in writes.values_list("pk", "contradicted")))

    @cached_property
    def comments(self) -> list[Decision]:
        return self.operation.comments() if self.operation.revision else []  # A new one is not stored yet.

    @property
    def seen(self) -> str:
        """A digest that stands for the warnings and comments, as the operation's own digest stands for the request."""
        return self._seen_with(len(self.comments))

    def comments_since(self, seen: str) -> list[Decision] | None:
        """List the comments that came after this `seen` was read. None means that the warnings have changed."""
        counts = range(len(self.comments), -1, -1)
        return next((self.comments[count:] for count in counts if self._seen_with(count) == seen), None)

    def _seen_with(self, comments: int) -> str:
        warnings = self.surroundings.seen(self.operation.task.salt)
        return digest([warnings, comments])[:32] if comments else warnings

    @property
    def first_seen(self) -> str:
        """What `seen` was when the present digest was made. If nobody noted that, it is taken to be no warning."""
        return self.operation.first_seen or Surroundings().seen(self.operation.task.salt)

    def sent_back_before(self) -> QuerySet[Operation]:
        """Earlier proposals of this tool in the task, which a person sent back with a question."""
        operation = self.operation
        earlier = operation.task.operations.filter(tool=operation.tool, proposal_id__lt=operation.proposal_id)
        return earlier.filter(state=State.SENT_BACK).order_by("id")

    def escalations(self) -> dict[Approvers, datetime]:
        """Say when each open entry that has yet to escalate will. Its clock began when it was first asked for."""
        if self.operation.approvals_needed == 0:  # Policy approves it, so nobody is asked.
            return {}
        escalated = self.operation.escalated_needs
        ahead = [need for need in self.quorum.open_needs if need.escalate_to and escalation_name(need) not in escalated]
        if not ahead:
            return {}
        first_asked: dict[str, datetime] = {}
        for revision in self.operation.revisions.filter(approvals_needed__gt=0):
            for need in revision.needed:
                first_asked.setdefault(entry_name(need), revision.created_at)
        return {need: first_asked[entry_name(need)] + timedelta(seconds=need.escalate_after or 0) for need in ahead}

    @cached_property
    def _passkey_holders(self) -> set[int]:
        if not any(need.passkey for need in self.operation.needed):
            return set()
        return set(Passkey.objects.in_use().values_list("account_id", flat=True))

    @cached_property
    def _colleagues(self) -> list[Account]:
        return approvers_for(self.operation.team)

    @cached_property
    def _alike(self) -> list[tuple[QuerySet[Operation], Q]]:
        """The other writes on its subject, then the erased ones. Each comes with a filter for its repeats."""
        operation = self.operation
        return [
            (operation.on_same_subject(), operation.is_repeated_by()),
            (erased_writes.like(operation), Q(tool=operation.tool)),
        ]

    def _in_kinds(self, writes: QuerySet[Operation], is_repeat: Q, batch: list[int]) -> list[Others]:
        """Have the database count these writes by kind, since a subject may have thousands."""
        if writes.query.is_empty():  # Building the query below takes longer than running it.
            return []
        operation = self.operation
        lately = timezone.now() - RECENTLY
        likeness = {
            "is_repeat": is_repeat,
            "is_hidden": ~Q(team__in=["", operation.team]) | Q(repeat_key=""),
            "is_erased": Q(repeat_key=""),
            "in_task": Q(task_id=operation.task_id),
            "in_batch": Q(proposal_id__in=[0, *batch]),
            "is_earlier": Q(proposal_id__lt=operation.proposal_id),
            "is_recent": Q(created_at__gt=lately) | Q(ended_at__isnull=False, ended_at__gt=lately),
        }
        columns = {name: ExpressionWrapper(condition, BooleanField()) for name, condition in likeness.items()}
        kinds = writes.values(**columns).values_list(*columns, "state", "contradicted").annotate(Count("pk"))
        return [Others._make(kind) for kind in kinds.order_by()]

    def _unknown_names(self) -> list[str]:
        """List those on whose behalf it was asked for, and who have no account that could be barred."""
        named = [name.strip() for name in self.operation.task.acted_for.splitlines()]
        if self.operation.self_approval or not named:
            return []
        if Account.objects.filter(username__in=named).count() == len(named):
            return []
        known = set(map(name_mark, Account.objects.values_list("username", flat=True)))
        return sorted(name for name in named if name_mark(name) not in known)


def authors_of(operation: Operation, arguments_as_proposed: str, editor: Account | None) -> str:
    """Return the operation's `authors` at a new revision. Nobody who has been one ever stops being one."""
    task = operation.task
    accounts: set[int | None] = {task.requester_id, editor.pk if editor else None, *map(int, operation.authors.split())}
    if not task.is_session:  # A session's messages are its caller's reports, which no account has written.
        accounts.update(task.messages.values_list("author_id", flat=True))
    if not operation.repeatable:
        accounts.update(_dictators(operation, arguments_as_proposed))
    return "".join(f" {pk}" for pk in sorted(pk for pk in accounts if pk)) + " "


def _dictators(operation: Operation, arguments_as_proposed: str) -> set[int]:
    earlier = operation.task.operations.filter(proposal_id__lt=operation.proposal_id)
    acts = Decision.objects.filter(operation__in=earlier, verdict__in=_DICTATING).order_by("pk")
    objections = [authors.Objection._make(act) for act in acts.values_list("account_id", "operation_id", "created_at")]
    if not objections:
        return set()
    values = jsontext.loads(arguments_as_proposed)
    proposed = Revision.objects.filter(operation__in=earlier.filter(tool=operation.tool), revision=1)
    same = [authors.Proposed(operation.pk, operation.created_at)]
    for operation_id, at, arguments in proposed.values_list("operation_id", "operation__created_at", "arguments"):
        if same_values(jsontext.loads(arguments), values):
            same.append(authors.Proposed(operation_id, at))
    return authors.dictators(objections, same)


def approvable_by(account: Account) -> Q:
    """`rights.approval_blocker` as a filter on pending operations of the account's teams. A test compares the two.

    It keeps a request for which the account lacks only a passkey, since its owner can add one.
    """
    in_a_group = [GreaterThan(StrIndex("open_to", Value(f" {group} ")), 0) for group in account.groups]
    is_no_author = Exact(StrIndex("authors", Value(f" {account.pk} ")), 0)
    is_not_named = Exact(StrIndex("task__acted_for", Value(name_mark(account.username))), 0)
    return (
        Q(*in_a_group, open_to="", _connector=Q.OR)
        & (Q(approvals_needed=1) | ~approved_by(account))
        & (Q(self_approval=True) | Q(is_no_author, is_not_named))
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
    active = Account.objects.filter(is_active=True).order_by("username")
    return [account for account in active if account.may(Right.DECIDE) and account.works_for(team)]
