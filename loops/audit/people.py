"""Read the history of accounts, tokens and passkeys from the log, and check their tables against it."""

import json
from collections import defaultdict
from collections.abc import Iterator
from datetime import datetime

from django.db.models import Q, Value
from django.db.models.functions import StrIndex
from django.db.models.lookups import GreaterThan

from loops.audit import facts
from loops.audit.chain import Link, canonical
from loops.audit.facts import Facts
from loops.audit.models import Entry
from loops.audit.records import differences
from loops.core.vocabulary import Role
from loops.models import Account, Passkey, Token

ACCOUNT_KINDS = ("account.create", "account.access", "account.deactivate", "account.reactivate")
TOKEN_KINDS = ("token.create", "token.revoke")
PASSKEY_KINDS = ("passkey.add", "passkey.remove")
# How the kinds that name an account begin.
ABOUT_AN_ACCOUNT = ("account.", "passkey.", "password.", "token.", "session.fail", "session.lock_out")
_CREDENTIAL_KINDS = ("token.create", "password.reset")


def held_between(start: datetime, end: datetime) -> list[Entry]:
    """Return, for each account, the entry that was in force at `start` and every change until `end`.

    So even a role that was held for a minute shows.
    """
    held: dict[str, list[Entry]] = defaultdict(list)
    for entry in _of_kinds(ACCOUNT_KINDS, end):
        if entry.moment and entry.moment < start:
            held[entry.said["account"]].clear()
        held[entry.said["account"]].append(entry)
    return [entry for name in sorted(held) for entry in held[name]]


def handed_out_before(end: datetime) -> list[Entry]:
    """Return the entries in which an admin got a password or token that can decide as another account, newest first."""
    approvers = {e.said["account"] for e in _of_kinds(ACCOUNT_KINDS, end) if Role.APPROVER in e.said["roles"]}
    return [
        entry
        for entry in reversed(_of_kinds(("account.create", *_CREDENTIAL_KINDS), end))
        if entry.actor not in ("", entry.said["account"])
        and entry.said.get("may_decide", entry.said["account"] in approvers)
    ]


def unreadable() -> list[int]:
    """The numbers of the spoiled entries, which `held_between` and `handed_out_before` leave out."""
    entries = Entry.objects.filter(kind__in=ACCOUNT_KINDS + _CREDENTIAL_KINDS)
    return sorted(entry.number for entry in entries if not _is_readable(entry))


def last_of(kind: str, account: Account) -> Entry | None:
    entries = Entry.objects.filter(kind=kind).order_by("-number")
    return next((entry for entry in entries if entry.said.get("account") == str(account)), None)


def is_about(name: str) -> Q:
    """Return a filter for the entries whose facts name this account. It avoids LIKE, which ignores case on SQLite."""
    return Q(GreaterThan(StrIndex("facts", Value(f'"account":{canonical(name)}')), 0))


def changes_in(entry: Entry) -> dict[str, list[str]]:
    """Return what an entry changed of an account's access, each with its value before and after, in words."""
    if entry.kind not in ACCOUNT_KINDS or not _is_readable(entry):
        return {}
    earlier = Entry.objects.filter(is_about(entry.said["account"]), kind__in=ACCOUNT_KINDS)
    # The entries are filtered and ordered in Python, because SQLite would walk the whole log by number.
    before = max((e for e in earlier if e.number < entry.number and _is_readable(e)), key=_number, default=None)
    old = _access_in_words(before.said if before else {})
    new = _access_in_words(entry.said)
    return {name: [old[name], new[name]] for name in new if old[name] != new[name]}


def _number(entry: Entry) -> int:
    return entry.number


def _access_in_words(said: Facts) -> dict[str, str]:
    held = {name.capitalize(): ", ".join(said.get(name, [])) or "none" for name in ("roles", "teams", "groups")}
    return held | {"Active": "yes" if said.get("active", True) else "no"}


def issuers() -> dict[str, Entry]:
    """Return the entry in which each token was issued, by the name that the token has as a credential."""
    return {f"token {entry.said.get('token')}": entry for entry in Entry.objects.filter(kind="token.create")}


def origin_of_passkey(name: str, number: str) -> tuple[Entry | None, Entry | None]:
    """Return the entry that added this account's passkey, and any in which an admin got the password to add it with.

    A first password stops counting once it is changed. A reset does not, since the admin could make that change too.
    """
    kinds = ("account.create", "password.reset", "password.change", *PASSKEY_KINDS)
    set_by_admin: Entry | None = None
    in_use: dict[str, Entry | None] = {}  # Each passkey's `set_by_admin`.
    for entry in sorted(Entry.objects.filter(is_about(name), kind__in=kinds), key=_number):
        passkey = str(entry.said.get("passkey"))
        if entry.kind == "passkey.add":
            # While there is a passkey, only a sign-in with it can add the next.
            in_use[passkey] = next(iter(in_use.values()), set_by_admin)
            if passkey == number:
                return entry, in_use[passkey]
        elif entry.kind == "passkey.remove":
            in_use.pop(passkey, None)
        elif entry.kind != "password.change":
            set_by_admin = entry if entry.actor else None
        elif set_by_admin and set_by_admin.kind == "account.create":
            set_by_admin = None
    return None, None


class Register:
    """The accounts, tokens and passkeys as the log describes them.

    It follows every entry, and is then compared with the tables.
    """

    def __init__(self) -> None:
        self._latest: dict[str, tuple[int, Facts]] = {}
        self._ever_held: dict[str, set[str]] = defaultdict(set)

    def follow(self, link: Link) -> Iterator[str]:
        if link.kind in ACCOUNT_KINDS:
            said = json.loads(link.facts)
            self._latest[f"Account {said['account']}"] = link.number, said
            self._ever_held[said["account"]].add(_access(said))
        elif link.kind in TOKEN_KINDS:
            said = json.loads(link.facts)
            self._latest[f"Token {said['token']}"] = link.number, said
        elif link.kind in PASSKEY_KINDS:
            said = json.loads(link.facts)
            self._latest[f"Passkey {said['passkey']}"] = link.number, said
        elif link.kind == "decision" and link.actor:
            # Any access that they ever had will do: a request that was under way at a change carries the old roles.
            held = self._ever_held[link.actor]
            if _access(json.loads(link.facts)) not in held:
                never_given = "roles, teams or groups that the log never gave them"
                yield f"Entry {link.number}: {link.actor} decided with {never_given}."

    def problems(self) -> Iterator[str]:
        rows = {f"Account {account}": facts.of_account(account) for account in Account.objects.all()}
        rows |= {f"Token {token.pk}": facts.of_token(token) for token in Token.objects.prefetch_related("account")}
        rows |= {f"Passkey {key.pk}": facts.of_passkey(key) for key in Passkey.objects.prefetch_related("account")}
        for what, (number, said) in self._latest.items():
            if what in rows:
                yield from differences(what, rows.pop(what), said, number)
            else:
                yield f"{what}, of entry {number}, is missing."
        for what in rows:
            yield f"{what} is not in the log."


def _access(said: Facts) -> str:
    return canonical([said["roles"], said["teams"], said.get("groups", [])])


def _of_kinds(kinds: tuple[str, ...], end: datetime) -> list[Entry]:
    # The entries are filtered and ordered in Python, because SQLite would walk the whole log by number or by time.
    readable = filter(_is_readable, Entry.objects.filter(kind__in=kinds))
    return sorted((e for e in readable if e.moment and e.moment < end), key=_number)


def _is_readable(entry: Entry) -> bool:
    names = [entry.said.get("account")]
    if entry.kind in ACCOUNT_KINDS:
        for held in (entry.said.get("roles"), entry.said.get("teams"), entry.said.get("groups", [])):
            if not isinstance(held, list):
                return False
            names += held
    return entry.moment is not None and all(isinstance(name, str) and name.isprintable() for name in names)
