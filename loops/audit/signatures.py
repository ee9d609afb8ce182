"""Check what a passkey signed. The action that takes an approval and `verify` both ask here, and need no database.

docs/audit-format.md is the contract. `webauthn` is slow to import, so it is loaded only when a signature is met.
"""

import hashlib
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field
from typing import Any

from loops.policy.declarations import Needs
from loops.policy.quorum import Quorum, load_needs

Signature = dict[str, Any]
_NEW_TERMS = ("operation.propose", "operation.edit", "operation.ask_again", "operation.withdraw")
_CLEARING = ("operation.approve", "operation.dispatch")


class BadSignature(Exception):
    """Its message says what is wrong with the signature."""


def about_approval(log_id: str, operation_id: str, digest: str) -> list[str]:
    return ["countersign approval 1", log_id, operation_id, digest]


def challenge(about: Sequence[str], account: str, expires_at: str, nonce: str) -> bytes:
    """Return what the passkey is asked to sign. `about` says what for, so that it is good for nothing else."""
    return hashlib.sha256("".join(f"{part}\n" for part in (*about, account, expires_at, nonce)).encode()).digest()


def check(signature: Signature, about: Sequence[str], account: str, last_count: int = 0) -> int:
    """Check that the key signed this for this account, with its user verified. Returns the device's count of uses."""
    from webauthn import base64url_to_bytes, verify_authentication_response

    response = {
        "authenticatorData": signature["authenticator_data"],
        "clientDataJSON": signature["client_data"],
        "signature": signature["signature"],
    }
    credential_id = signature["credential_id"]
    try:
        return verify_authentication_response(
            credential={"id": credential_id, "rawId": credential_id, "type": "public-key", "response": response},
            expected_challenge=challenge(about, account, signature["expires_at"], signature["nonce"]),
            expected_rp_id=signature["host"],
            expected_origin=signature["origin"],
            credential_public_key=base64url_to_bytes(signature["public_key"]),
            credential_current_sign_count=last_count,
            require_user_verification=True,
        ).new_sign_count
    except Exception as error:  # For malformed bytes, the library passes on whatever its parsers raise.
        raise BadSignature(cause_of(error)) from None


def has_expired(signature: Signature, time: str) -> bool:
    """Whether the signed challenge had expired at this time. Both are written as in the log, and so sort as text."""
    return bool(signature["expires_at"] <= time)


def cause_of(error: Exception) -> str:
    """Say in one short sentence why the library refused a device's answer."""
    from webauthn.helpers.exceptions import WebAuthnException

    said = str(error).partition(". ")[0][:200] if isinstance(error, WebAuthnException) else ""
    return f"{said or 'It is malformed'}."


@dataclass
class _Request:
    """The terms of a request that needs a passkey, with the signatures that stand for them."""

    places: Needs  # Only those that need a passkey.
    digest: str
    amount_digest: str
    signers: dict[str, list[str]] = field(default_factory=dict)  # Each one's groups, by name.

    def clears(self, move: dict[str, Any]) -> bool:
        """Whether a move's facts have these terms, and the signatures fill every place."""
        has_same_terms = (move["digest"], move["amount_digest"]) == (self.digest, self.amount_digest)
        return has_same_terms and not Quorum(self.places, move["escalated"], self.signers, list(self.signers)).missing


class SignedApprovals:
    """Follows a stretch of the log, and checks each signature, its key and its time, and that none is lacking."""

    def __init__(self, log_id: str, *, from_the_start: bool) -> None:
        self.checked = 0
        self.by_earlier_keys = 0  # Of those, how many had a key that was added before the stretch.
        self.origins: set[str] = set()  # The addresses of the pages on which they were made.
        self._log_id = log_id
        self._from_the_start = from_the_start
        self._keys: dict[int, tuple[str, str, str] | None] = {}  # Each one's account, key and host. None: removed.
        self._requests: dict[str, _Request] = {}

    def is_concerned(self, operation_id: str, facts_text: str) -> bool:
        """Whether `follow` needs this entry. Few do, so the rest need not be decoded.

        JSON can spell any word with escapes, so an entry that has one is always read.
        """
        return operation_id in self._requests or any(word in facts_text for word in ("passkey", "client_data", "\\u"))

    def follow(
        self, number: int, time: str, kind: str, actor: str, operation_id: str, facts: dict[str, Any]
    ) -> Iterator[str]:
        """Take in an entry, and yield its problems."""
        request = self._requests.get(operation_id)
        if kind == "passkey.add":
            self._keys[facts["passkey"]] = facts["account"], facts["public_key"], facts["host"]
        elif kind == "passkey.remove":
            self._keys[facts["passkey"]] = None
        elif kind == "decision" and facts.get("signature"):
            yield from self._check_signature(number, actor, operation_id, facts)
            if has_expired(facts["signature"], time):
                yield f"Entry {number} was logged after the challenge that its passkey signed had expired."
            if request and facts["verdict"] == "approve" and facts["digest"] == request.digest:
                request.signers[actor] = facts["groups"]
        elif request and kind == "decision" and facts["verdict"] == "withdraw":
            request.signers.pop(actor, None)
        elif request and kind == "operation.withdraw" and facts["carried_from"]:
            request.digest = facts["digest"]  # Nothing else changes, and the other people's approvals stand.
        elif kind in _NEW_TERMS:
            self._requests.pop(operation_id, None)
            if places := _passkey_places(facts):
                self._requests[operation_id] = _Request(places, facts["digest"], facts["amount_digest"])
        elif request and kind in _CLEARING and not request.clears(facts):
            yield f"Entry {number} clears a write that lacks a passkey's signature."

    def _check_signature(self, number: int, actor: str, operation_id: str, facts: dict[str, Any]) -> Iterator[str]:
        signature = facts["signature"]
        self.checked += 1
        self.origins.add(str(signature["origin"]))
        try:
            check(signature, about_approval(self._log_id, operation_id, facts["digest"]), actor)
        except BadSignature as error:
            yield f"The passkey's signature in entry {number} does not hold. {error}"
        if signature["passkey"] not in self._keys and not self._from_the_start:
            self.by_earlier_keys += 1
        elif self._keys.get(signature["passkey"]) != (actor, signature["public_key"], signature["host"]):
            yield f"Entry {number} is signed with a passkey that {actor} did not have then."


def _passkey_places(terms: dict[str, Any]) -> Needs:
    if not terms["approvals_needed"]:
        return ()
    return tuple(need for need in load_needs(terms.get("needs") or "[]") if need.passkey)
