"""Whether what a write's approvers were shown still holds."""

from loops.core import money
from loops.models import Operation
from loops.models.review import Review
from loops.policy.quorum import in_words, same_needs
from loops.policy.warnings import VALUES_CHANGED
from loops.runner.writes import by_policy, ledger
from loops.runner.writes.hooks import Assessment
from loops.tools.tool import WriteTool


def reason_to_ask_again(operation: Operation, tool: WriteTool, assessment: Assessment) -> str | None:
    """The check just before dispatch. Call it in the transaction that dispatches, with the write switch locked."""
    review = Review(operation)
    if operation.digest != operation.digest_of(operation) or (operation.approvals_needed and review.places.missing):
        return "The stored request does not match what was approved."
    if operation.approvals_needed == 0:
        return _reason_against_policy(operation, assessment, review)
    if reason := change_of_terms(operation, assessment, review):
        return reason
    if review.surroundings.earlier_failed != operation.earlier_failed_writes:
        return "An earlier write of the same reply did not happen."
    for approval in review.approvals:  # The tool may have come to forbid this since the write was proposed.
        if not allows_self_approval(operation, tool) and approval.account and review.is_author(approval.account):
            return f"{approval.account} may no longer approve this."
    return review.lapsed_approval()


def allows_self_approval(operation: Operation, tool: WriteTool) -> bool:
    return tool.self_approval or operation.keeps_self_approval


def _reason_against_policy(operation: Operation, assessment: Assessment, review: Review) -> str | None:
    if not assessment.ruling.by_policy:
        return f"The approvals needed changed from none to {in_words(assessment.ruling.needs)}."
    return (
        by_policy.reason_for_people(operation, review, by_policy.earlier_writes(operation))
        or change_of_terms(operation, assessment, review)
        or ledger.shortfall(operation, assessment.ruling.allowance)
    )


def change_of_terms(operation: Operation, assessment: Assessment, review: Review) -> str | None:
    ruling = assessment.ruling
    if assessment.runs_with != operation.runs_with:
        return VALUES_CHANGED
    if review.which_repeats_sent != operation.which_repeats_sent:
        return "A write like this one was sent after this was put up for approval."
    if (assessment.summary, assessment.changes) != (operation.summary, operation.changes):
        return "The effect changed after it was put up for approval."
    if not money.same_amount(assessment.amount, operation.amount) or assessment.currency != operation.currency:
        return "The amount changed after it was put up for approval."
    if operation.repeatable and not assessment.repeatable:
        return "Its tool is no longer declared repeatable."
    if ledger.spend_of(operation, ruling.allowance) != operation.spend:
        return "The allowance that it counts against, or its spend, changed."
    if operation.approvals_needed and not same_needs(ruling.needs, operation.needed):
        return f"The approvals needed changed from {in_words(operation.needed)} to {in_words(ruling.needs)}."
    return None
