"""Passkeys in software, for tests on the `engine` fixture."""

from django.utils import timezone

from loops.actions import decisions, passkeys
from loops.models.review import Review
from loops.testing._authenticator import Authenticator


def new_device():
    return Authenticator(passkeys.site().origin)


def give_passkey(actor):
    """Add a passkey to the account. Returns its device, whose `number` is the passkey's."""
    device, sign_in = new_device(), passkeys.SignIn(timezone.now(), with_passkey=True)
    device.number = str(passkeys.add(actor, sign_in, device.create(passkeys.ask_to_add(actor, sign_in))).pk)
    return device


def signature(actor, device, operation):
    operation.refresh_from_db()
    return device.sign(decisions.ask_for_signature(actor, operation.pk, operation.digest))


def approve_signed(actor, operation, signed):
    operation.refresh_from_db()
    decisions.approve(actor, operation.pk, operation.digest, seen=Review(operation).seen, signed=signed)
    operation.refresh_from_db()
    return operation
