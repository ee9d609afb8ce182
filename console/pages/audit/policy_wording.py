"""What policy asked for, in the words of the receipt and the spreadsheet."""

from console.templatetags.ui import duration
from loops.models.operations import Terms
from loops.policy.quorum import in_words


def needed(terms: Terms) -> str:
    """Such as "1 from supervisors (after 30 min also managers) and 1 from finance". Empty if policy approved."""
    if not terms.approvals_needed:
        return ""
    phrases = []
    for need in terms.needed:
        phrase = in_words((need,))
        if need.escalate_to:
            phrase += f" (after {duration(need.escalate_after)} also {' or '.join(need.escalate_to)})"
        phrases.append(phrase)
    return " and ".join(phrases)


def spend(terms: Terms) -> str:
    return terms.spend.partition(" ")[2]


def escalated_to(names: list[str]) -> str:
    """List the groups that were added, given names as `escalation_name` writes them."""
    return ", ".join(dict.fromkeys(group for name in names for group in name.partition(">")[2].split()))
