"""What the log says of each record. The same functions write entries and check them.

Entries are kept for good, so every list of fields here is spelled out, and no field may change or go. A release may add
fields: it raises `VERSION`, which every entry carries, and lists them in `_ADDED`.
"""

from typing import Any

from loops.audit.chain import canonical, keyed, sha256, stamp
from loops.models import Account, Decision, Operation, Passkey, Revision, Token
from loops.models.operations import Terms

Facts = dict[str, Any]
VERSION = 3  # An entry that names no version has version 1.
# The fields that each version added, with the value that they must have in a record that was logged before it.
_ADDED: dict[int, Facts] = {
    2: {
        "groups": [],
        "digest_version": 1,
        "needs": "",
        "allowance": "",
        "carried_from": None,
        "on_behalf_of": "",
        "acted_for": "",
        "escalated": [],
        "accepted_at": None,
        "overdue_at": None,
        "acknowledged_at": None,
        "only_agent": "",
        "by_caller": False,
    },
    3: {
        "amount_digest": "",
        "reference_digest": "",
        "rules": "",
        "warnings": "",
        "repeatable": False,
        "signature": None,
    },
}
# These came with version 3 too. The upgrade works them out for open writes, so they are not checked against older
# entries.
WORKED_OUT = ("authors", "keeps_self_approval", "which_repeats_sent")
# These digests are keyed by the task's salt, which an erasure destroys, so they cannot be checked after one.
SALTED = ("preview", "notes", "warnings", "content", "undelivered_content")
_FLAGS = (
    "self_approved",
    "by_policy",
    "by_token",
    "edited",
    "repeated",
    "settled_by_person",
    "contradicted",
    "restored",
    "failed_late",
    "self_settled",
    "new_passkey",
)


def in_present_version(logged: Facts) -> Facts:
    """Return an entry's facts as they would read if it had been written today."""
    implied: Facts = {}
    for version, added in _ADDED.items():
        if version > logged.get("version", 1):
            implied |= added
    return implied | logged


def key_for(salt: str, purpose: str) -> str:
    """Derive a key for one use from a salt. That key can then be disclosed without the salt or any other key."""
    return keyed(salt, purpose)


def shown(operation: Operation, terms: Terms) -> tuple[str, str]:
    """The key and the text behind a preview's digest."""
    task = operation.task
    text = {"summary": terms.summary, "changes": terms.changes, "arguments": terms.arguments, "context": task.context}
    if terms.runs_with:
        text["runs_with"] = terms.runs_with
    return key_for(task.salt, f"preview {operation.pk} {terms.revision}"), canonical(text)


def amount(operation: Operation, terms: Terms) -> tuple[str, str]:
    """The key and the text behind an amount's digest."""
    return key_for(operation.amount_salt, f"amount {operation.pk}"), f"{terms.amount} {terms.currency}"


def reference(operation: Operation) -> tuple[str, str]:
    """The key and the text behind the digest of the service's reference."""
    purpose = f"reference {operation.pk} {operation.reference_field}"  # The field's name decides whether it is masked.
    return key_for(operation.reference_salt, purpose), operation.service_reference


def of_terms(operation: Operation, terms: Terms) -> Facts:
    return {
        "revision": terms.revision,
        "digest": terms.digest,
        "digest_version": terms.digest_version,
        "approvals_needed": terms.approvals_needed,
        "needs": terms.needs,
        "allowance": terms.allowance,
        "carried_from": terms.carried_from,
        "preview": keyed(*shown(operation, terms)),
        "amount_digest": keyed(*amount(operation, terms)) if terms.amount or terms.currency else "",
    }


def of_proposal(operation: Operation) -> Facts:
    """Return the facts of an operation that never change once it is proposed."""
    task = operation.task
    return {
        "agent": task.agent,
        "team": operation.team,
        "requester": name_of(task.requester),
        "on_behalf_of": operation.on_behalf_of,
        "proposal": operation.proposal_id,
        "tool": operation.tool,
        "tool_version": operation.tool_version,
        "fingerprint": operation.fingerprint,
        "by_caller": bool(operation.by_caller),
        "created_at": stamp(operation.created_at),
        "expires_at": stamp(operation.expires_at),
    }


def of_spend(secret: str, total_and_amount: str) -> str:
    """Return the digest of a spend: the id of its allowance total, and its amount.

    It is keyed by the installation's secret and not by the task's salt, so it outlives an erasure, as the spend does.
    That also shows if the secret is replaced, which would reset every allowance total.
    """
    return keyed(secret, f"spend {total_and_amount}")


def of_revision(operation: Operation, revision: Revision) -> Facts:
    return {
        "editor": name_of(revision.editor),
        "created_at": stamp(revision.created_at),
        "notes": keyed(*notes(operation, revision.reason, spend=revision.spend, why_people=revision.why_people)),
    }


def of_progress(operation: Operation) -> Facts:
    """Return every fact that a move can change, other than the terms."""
    return {
        "state": str(operation.state),
        "flags": [flag for flag in _FLAGS if getattr(operation, flag)],
        "self_approval": bool(operation.self_approval),
        "timeout": float(operation.timeout),
        "keeps_self_approval": bool(operation.keeps_self_approval),
        "authors": operation.authors,
        "repeatable": bool(operation.repeatable),
        "repeats_sent": operation.repeats_sent,
        "which_repeats_sent": operation.which_repeats_sent,
        "fallen_before": operation.earlier_failed_writes,
        "approved_at": stamp(operation.approved_at),
        "dispatched_at": stamp(operation.dispatched_at),
        "unknown_at": stamp(operation.unknown_at),
        "ended_at": stamp(operation.ended_at),
        "escalated": operation.escalated_needs,
        "accepted_at": stamp(operation.accepted_at),
        "overdue_at": stamp(operation.overdue_at),
        "acknowledged_at": stamp(operation.acknowledged_at),
        "notes": keyed(*progress_notes(operation)),
        "reference_digest": keyed(*reference(operation)) if operation.service_reference else "",
        "rules": operation.rules,
    }


def of_decision(operation: Operation, decision: Decision) -> Facts:
    warnings_key = key_for(operation.task.salt, f"warnings {operation.pk}")
    return {
        "decision": decision.pk,
        "verdict": str(decision.verdict),
        "revision": decision.revision,
        "digest": decision.digest,
        "roles": decision.roles,
        "teams": decision.teams,
        "groups": decision.groups,
        "created_at": stamp(decision.created_at),
        "notes": keyed(*notes(operation, decision.note)),
        "warnings": keyed(warnings_key, decision.warnings) if decision.warnings else "",
        "signature": decision.signature,
    }


def of_account(account: Account) -> Facts:
    return {
        "account": account.username,
        "id": account.pk,
        "roles": account.roles,
        "teams": account.teams,
        "groups": account.groups,
        "active": account.is_active,
    }


def of_token(token: Token) -> Facts:
    return {
        "account": token.account.username,
        "token": token.pk,
        "fingerprint": sha256(token.secret_hash),
        "may_decide": token.may_decide,
        "only_agent": token.only_agent,
        "expires_at": stamp(token.expires_at),
        "revoked_at": stamp(token.revoked_at),
    }


def of_passkey(passkey: Passkey) -> Facts:
    return {
        "account": passkey.account.username,
        "passkey": passkey.pk,
        "credential_id": passkey.credential_id,
        "public_key": passkey.public_key,
        "host": passkey.host,
        "created_at": stamp(passkey.created_at),
        "removed_at": stamp(passkey.removed_at),
    }


def name_of(account: Account | None) -> str:
    return account.username if account else ""


def progress_notes(operation: Operation) -> tuple[str, str]:
    """The key and the text behind the digest of what was noted as the operation went on."""
    keys = operation.logged_keys.split() or (operation.subject_key, operation.repeat_key)
    return notes(
        operation,
        operation.reason,
        operation.late_result,
        *keys,
        spend=operation.spend,
        why_people=operation.why_people,
        accepted_reference=operation.accepted_reference,
        settlement=operation.settlement,
        proposed_key=operation.proposed_key,
    )


def notes(operation: Operation, *texts: str, **added: str) -> tuple[str, str]:
    """The key and the text behind a digest of notes.

    The keywords are notes that were added after version 1. Each counts only if it is not empty, so that older digests
    stay as they were. Their order is part of the digest.
    """
    noted = [*texts, *({name: text} for name, text in added.items() if text)]
    return key_for(operation.task.salt, f"notes {operation.pk}"), canonical(noted)
