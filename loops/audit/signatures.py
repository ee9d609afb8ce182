"""Check what a passkey signed. The action that takes an approval and `verify` both ask here, and need no database.

docs/audit-format.md is the contract. `webauthn` is slow to import, so it is loaded only when a signature is met.
"""

import hashlib
import json
from collections.abc import Iterator, Sequence
from typing import Any

Signature = dict[str, Any]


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


def cause_of(error: Exception) -> str:
    """Say in one short sentence why the library refused a device's answer."""
    from webauthn.helpers.exceptions import WebAuthnException

    said = str(error).partition(". ")[0][:200] if isinstance(error, WebAuthnException) else ""
    return f"{said or 'It is malformed'}."


class SignedApprovals:
    """Follows a stretch of the log, and checks each signature, whose key made it, and that none is lacking."""

    def __init__(self, log_id: str, *, from_the_start: bool) -> None:
        self.checked = 0
        self.by_earlier_keys = 0  # Of those, how many had a key that was added before the stretch.
        self._log_id = log_id
        self._from_the_start = from_the_start
        self._keys: dict[int, tuple[str, str] | None] = {}  # Each one's account and public key. None: removed.
        self._signers: dict[str, set[str]] = {}  # For each request that needs a passkey: whose signatures stand.

    def is_concerned(self, operation_id: str, facts_text: str) -> bool:
        """Whether `follow` needs this entry. Few do, so the rest need not be decoded."""
        return "passkey" in facts_text or operation_id in self._signers

    def follow(self, number: int, kind: str, actor: str, operation_id: str, facts: dict[str, Any]) -> Iterator[str]:
        """Take in an entry, and yield its problems."""
        if kind == "passkey.add":
            self._keys[facts["passkey"]] = facts["account"], facts["public_key"]
        elif kind == "passkey.remove":
            self._keys[facts["passkey"]] = None
        elif kind == "decision" and facts.get("signature"):
            yield from self._check_signature(number, actor, operation_id, facts)
            self._signers.get(operation_id, set()).add(actor)
        elif kind == "decision" and facts["verdict"] == "withdraw":
            self._signers.get(operation_id, set()).discard(actor)
        elif "revised" in facts and not facts.get("carried_from"):  # New terms, for which no approval counts yet.
            self._signers.pop(operation_id, None)
            if _signatures_needed(facts):
                self._signers[operation_id] = set()
        elif kind == "operation.approve" and operation_id in self._signers:
            signers = self._signers[operation_id]
            if len(signers) < _signatures_needed(facts):
                yield f"Entry {number} clears a write that lacks a passkey's signature."

    def _check_signature(self, number: int, actor: str, operation_id: str, facts: dict[str, Any]) -> Iterator[str]:
        signature = facts["signature"]
        self.checked += 1
        try:
            check(signature, about_approval(self._log_id, operation_id, facts["digest"]), actor)
        except BadSignature as error:
            yield f"The passkey's signature in entry {number} does not hold. {error}"
        if signature["passkey"] not in self._keys and not self._from_the_start:
            self.by_earlier_keys += 1
        elif self._keys.get(signature["passkey"]) != (actor, signature["public_key"]):
            yield f"Entry {number} is signed with a passkey that {actor} did not have then."


def _signatures_needed(terms: dict[str, Any]) -> int:
    if not terms["approvals_needed"]:
        return 0
    return sum(need["count"] for need in json.loads(terms.get("needs") or "[]") if need.get("passkey"))
