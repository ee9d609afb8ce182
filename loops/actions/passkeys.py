"""Add, use and remove passkeys.

Each use has two steps. The first stores a challenge, and returns the options that the browser hands to the device. The
second takes the device's answer, as JSON text, and uses the challenge up. `webauthn` is slow to import, so it is loaded
only here, when it is needed.
"""

import hashlib
import secrets
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

from django.conf import settings
from django.utils import timezone

from loops.actions import access, sign_ins
from loops.actions.errors import Conflict, Forbidden, Invalid, NotFound, require_short
from loops.audit import checkpoints, facts, signatures
from loops.audit import log as audit
from loops.audit.chain import stamp
from loops.audit.signatures import Signature
from loops.core.passkey_site import NO_SITE, Site, site_of
from loops.models import Account, Actor, AnyActor, Challenge, Operation, Passkey, Right
from loops.models.db import writing

Options = dict[str, Any]
FRESH_FOR = timedelta(minutes=10)
ANSWER_WITHIN = timedelta(minutes=5)
MAX_NAME = 100
MOST_PASSKEYS = 20
_LONGEST_ANSWER = 16_000
_LONGEST_ID = 1023  # Bytes, as WebAuthn has it.
_ADDING = ["countersign new passkey 1"]
_SIGNING_IN = ["countersign sign-in 1"]


@dataclass(frozen=True)
class SignIn:
    """How and when the browser's user proved who they are."""

    at: datetime | None = None
    with_passkey: bool = False
    session_key: str | None = None

    @property
    def is_fresh(self) -> bool:
        return self.at is not None and timezone.now() - self.at < FRESH_FOR


def site() -> Site:
    if found := site_of(settings.PUBLIC_URL):
        return found
    raise Conflict(NO_SITE)


def is_required_of(account: Account) -> bool:
    """Whether a password alone never signs this account in, even while it has no passkey."""
    return settings.REQUIRE_PASSKEYS and (account.may(Right.DECIDE) or account.may(Right.MANAGE))


def may_change(account: Account, sign_in: SignIn) -> bool:
    """Whether this sign-in may add or remove the account's passkeys. A browser that was left open may not."""
    return sign_in.is_fresh and (sign_in.with_passkey or not account.passkeys.in_use().exists())


# Adding and removing.


def ask_to_add(actor: Actor, sign_in: SignIn) -> Options:
    from webauthn import generate_registration_options
    from webauthn.helpers import options_to_json_dict, structs

    account = actor.account
    _require_may_add(account, sign_in)
    # The device keeps one passkey for each handle, so the handle must differ between consoles on one host.
    handle = hashlib.sha256(f"{checkpoints.present_head().log_id} {account.pk}".encode()).digest()
    options = generate_registration_options(
        rp_id=site().host,
        rp_name="Countersign",
        user_name=account.username,
        user_id=handle,
        challenge=_new_challenge(account, _ADDING),
        timeout=ANSWER_WITHIN.seconds * 1000,
        exclude_credentials=_descriptors(account),
        authenticator_selection=structs.AuthenticatorSelectionCriteria(
            resident_key=structs.ResidentKeyRequirement.PREFERRED,
            user_verification=structs.UserVerificationRequirement.REQUIRED,
        ),
    )
    return options_to_json_dict(options)


def add(actor: Actor, sign_in: SignIn, answer: str, name: str = "") -> Passkey:
    """Add a passkey to one's own account. Its other sign-ins end, since they may have needed only a password."""
    from webauthn import verify_registration_response
    from webauthn.helpers import bytes_to_base64url, parse_registration_credential_json

    account, here = actor.account, site()
    require_short("name", name, MAX_NAME)
    if not name.isprintable():
        raise Invalid("The name has a character that cannot be shown.")
    credential, challenge = _read(answer, parse_registration_credential_json)
    with writing():
        _lock(account)
        _require_may_add(account, sign_in)
        asked = _use_up(account, challenge)
        try:
            made = verify_registration_response(
                credential=credential,
                expected_challenge=signatures.challenge(_ADDING, account.username, **asked),
                expected_rp_id=here.host,
                expected_origin=here.origin,
                require_user_verification=True,
            )
        except Exception as error:  # For malformed bytes, the library passes on whatever its parsers raise.
            raise Invalid(f"The passkey was not added. {signatures.cause_of(error)}") from None
        if len(made.credential_id) > _LONGEST_ID:
            raise Invalid(f"The passkey was not added. Its id is longer than {_LONGEST_ID:,} bytes.")
        passkey, is_new = Passkey.objects.get_or_create(
            credential_id=bytes_to_base64url(made.credential_id),
            defaults={
                "account": account,
                "name": name,
                "public_key": bytes_to_base64url(made.credential_public_key),
                "host": here.host,
                "sign_count": made.sign_count,
                "created_at": timezone.now(),
            },
        )
        if not is_new:
            raise Conflict("This passkey has been added before. Make a new one.")
        sign_ins.end_all(account, but=sign_in.session_key)
        audit.record("passkey.add", actor, **facts.of_passkey(passkey))
    return passkey


def remove_own(actor: Actor, sign_in: SignIn, number: str) -> Passkey:
    account = actor.account
    with writing():
        _lock(account)
        _require_may_change(account, sign_in)
        if is_required_of(account) and account.passkeys.in_use().count() == 1:
            raise Conflict("Your account must have a passkey. Add another before you remove this one.")
        return _remove(actor, account, number, sign_in.session_key)


def remove(actor: AnyActor, account: Account, number: str) -> Passkey:
    """Remove someone's passkey, as when it is lost. That signs them out, since the device may be signed in."""
    access.require(actor, Right.MANAGE)
    if actor.account == account:
        raise Forbidden("Remove your own passkeys on your own page, or ask another admin.")
    with writing():
        _lock(account)
        return _remove(actor, account, number)


def _remove(actor: AnyActor, account: Account, number: str, session_to_keep: str | None = None) -> Passkey:
    passkey = next((each for each in account.passkeys.in_use() if str(each.pk) == number), None)
    if passkey is None:
        raise NotFound(f"{account} has no such passkey.")
    passkey.removed_at = timezone.now()
    passkey.save(update_fields=["removed_at"])
    sign_ins.end_all(account, but=session_to_keep)
    audit.record("passkey.remove", actor, **facts.of_passkey(passkey))
    return passkey


def _lock(account: Account) -> None:
    account.refresh_from_db(from_queryset=Account.objects.select_for_update(no_key=True))


def _require_may_change(account: Account, sign_in: SignIn) -> None:
    if not may_change(account, sign_in):
        raise Conflict("To change your passkeys, sign in again first.")


def _require_may_add(account: Account, sign_in: SignIn) -> None:
    _require_may_change(account, sign_in)
    if account.passkeys.in_use().count() >= MOST_PASSKEYS:
        raise Conflict(f"An account can have {MOST_PASSKEYS} passkeys. Remove one first.")


# Signing in, and signing an approval.


def ask_to_sign_in(account: Account) -> Options:
    return _ask_to_sign(account, _SIGNING_IN)


def check_sign_in(account: Account, answer: str) -> Passkey:
    with writing():
        return _take_signature(account, _SIGNING_IN, answer)[0]


@contextmanager
def unchanging(account: Account) -> Iterator[None]:
    """Open a transaction during which none of the account's passkeys can be added or removed."""
    with writing():
        Account.objects.select_for_update(no_key=True).get(pk=account.pk)
        yield


def ask_to_approve(account: Account, operation: Operation) -> Options:
    return _ask_to_sign(account, _about(operation))


def check_approval(account: Account, operation: Operation, answer: str) -> tuple[Passkey, Signature]:
    """Check a signature for the operation's present terms. Call it in the transaction that records the approval."""
    return _take_signature(account, _about(operation), answer)


def require_in_time(signature: Signature) -> None:
    """Refuse an approval whose challenge expired while it waited for the log, since `verify` would report it for ever.

    Call it after the approval is logged, in the same transaction.
    """
    if signatures.has_expired(signature, str(stamp(timezone.now()))):
        raise Invalid("The passkey's answer has expired. Try again.")


def _about(operation: Operation) -> list[str]:
    return signatures.about_approval(checkpoints.present_head().log_id, operation.pk, operation.digest)


def _ask_to_sign(account: Account, about: Sequence[str]) -> Options:
    from webauthn import generate_authentication_options
    from webauthn.helpers import options_to_json_dict, structs

    host = site().host
    allowed = _descriptors(account)
    if not allowed:
        raise Conflict(
            f"You have no passkey for {host}. If yours are for another address, ask an admin to remove them."
        )
    options = generate_authentication_options(
        rp_id=host,
        challenge=_new_challenge(account, about),
        timeout=ANSWER_WITHIN.seconds * 1000,
        allow_credentials=allowed,
        user_verification=structs.UserVerificationRequirement.REQUIRED,
    )
    return options_to_json_dict(options)


def _take_signature(account: Account, about: Sequence[str], answer: str) -> tuple[Passkey, Signature]:
    """Check the device's answer, and return its passkey with all that is needed to check it again."""
    from webauthn.helpers import bytes_to_base64url, parse_authentication_credential_json

    here = site()
    credential, challenge = _read(answer, parse_authentication_credential_json)
    # The lock makes this and a removal take turns, so the log never has a signature after its key's removal.
    own = account.passkeys.in_use().filter(host=here.host).select_for_update(no_key=True)
    passkey = own.filter(credential_id=bytes_to_base64url(credential.raw_id)).first()
    if passkey is None:
        raise Invalid("That passkey is not one of yours, or it was removed.")
    signature = {
        "passkey": passkey.pk,
        "credential_id": passkey.credential_id,
        "public_key": passkey.public_key,
        "host": here.host,
        "origin": here.origin,
        **_use_up(account, challenge),
        "authenticator_data": bytes_to_base64url(credential.response.authenticator_data),
        "client_data": bytes_to_base64url(credential.response.client_data_json),
        "signature": bytes_to_base64url(credential.response.signature),
    }
    try:
        passkey.sign_count = signatures.check(signature, about, account.username, passkey.sign_count)
    except signatures.BadSignature as error:
        raise Invalid(f"The passkey's signature was refused. {error}") from None
    passkey.last_used_at = timezone.now()
    passkey.save(update_fields=["sign_count", "last_used_at"])
    return passkey, signature


def _descriptors(account: Account) -> list[Any]:
    from webauthn.helpers import base64url_to_bytes, structs

    usable = account.passkeys.in_use().filter(host=site().host)
    return [structs.PublicKeyCredentialDescriptor(base64url_to_bytes(each.credential_id)) for each in usable]


# Challenges.


def _new_challenge(account: Account, about: Sequence[str]) -> bytes:
    now = timezone.now()
    expires_at, nonce = now + ANSWER_WITHIN, secrets.token_hex(16)
    challenge = signatures.challenge(about, account.username, str(stamp(expires_at)), nonce)
    with writing():
        Challenge.objects.filter(account=account, expires_at__lte=now).delete()
        Challenge.objects.create(digest=challenge.hex(), account=account, expires_at=expires_at, nonce=nonce)
    return challenge


def _read(answer: str, parse: Any) -> tuple[Any, bytes]:
    """Parse a device's answer, and return it with the challenge that it claims to answer."""
    from webauthn.helpers import parse_client_data_json

    require_short("passkey's answer", answer, _LONGEST_ANSWER)
    try:
        credential = parse(answer)
        return credential, parse_client_data_json(credential.response.client_data_json).challenge
    except Exception:  # For malformed bytes, the library passes on whatever its parsers raise.
        raise Invalid("The browser sent no passkey's answer that can be read. Passkeys need JavaScript.") from None


def _use_up(account: Account, challenge: bytes) -> dict[str, str]:
    """Delete one of the account's open challenges, and return the expiry and the random value that went into it."""
    open_ones = Challenge.objects.select_for_update().filter(account=account, expires_at__gt=timezone.now())
    asked = open_ones.filter(digest=challenge.hex()).first()
    if asked is None:
        raise Invalid("The passkey's answer has expired, or was used already. Try again.")
    asked.delete()
    return {"expires_at": str(stamp(asked.expires_at)), "nonce": asked.nonce}
