"""What the tasks of one test share, and no other test sees: earlier writes, allowances, groups and the clock."""

from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from datetime import timedelta
from unittest import mock

from django.utils import timezone

from loops.actions import accounts, passkeys
from loops.core.checks import require_seconds
from loops.core.vocabulary import Role
from loops.models import Account, Actor, Operation, Passkey
from loops.models.allowances import AllowanceSecret
from loops.testing._authenticator import Authenticator

Groups = str | Iterable[str] | None


class World:
    """All the tests of a process share one database, so a new world first makes the engine forget the others."""

    def __init__(self) -> None:
        self._skipped = timedelta()
        Operation.objects.exclude(repeat_key="").update(repeat_key="", proposed_key="", subject_key="", claim=None)
        AllowanceSecret.objects.all().delete()  # Under a new key, every allowance is unused.
        Account.objects.update(groups=[])
        Passkey.objects.in_use().update(removed_at=timezone.now())
        self._passkeys: dict[str, Authenticator] = {}

    def pass_time(self, seconds: float) -> None:
        require_seconds("seconds", seconds)
        self._skipped += timedelta(seconds=seconds)

    @contextmanager
    def clock(self) -> Iterator[None]:
        """Only the engine's clock moves, and only while the engine works."""
        real_now = timezone.now
        with mock.patch.object(timezone, "now", lambda: real_now() + self._skipped):
            yield

    def account(self, name: str, team: str | None, groups: Groups) -> Account:
        account, _ = Account.objects.get_or_create(username=name, defaults={"roles": [Role.DEVELOPER, Role.APPROVER]})
        if not account.works_for(team):
            account.teams.append(team)
        if groups is not None:
            account.groups = accounts.checked_names("group", [groups] if isinstance(groups, str) else groups)
        account.save()
        return account

    def passkey_of(self, actor: Actor) -> Authenticator:
        """Return the account's passkey, which is added when it is first needed."""
        if actor.name not in self._passkeys:
            device = Authenticator(passkeys.site().origin)
            sign_in = passkeys.SignIn(timezone.now(), with_passkey=True)
            passkeys.add(actor, sign_in, device.create(passkeys.ask_to_add(actor, sign_in)))
            self._passkeys[actor.name] = device
        return self._passkeys[actor.name]
