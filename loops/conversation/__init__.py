"""Which tasks make up one conversation, and what was said in it.

A conversation is a live task, or else a gate session together with the recordings of the same account, agent and name.
Approval, masking, erasure, evals, counts and pages all ask here, so that they cannot disagree about where one ends.

`members` finds its tasks, `calls` pairs a recording's calls with the session's, and `said` finds its new messages.
"""

from loops.conversation.calls import doubled_calls, gated_calls, tool_meant_by
from loops.conversation.members import (
    Conversation,
    answered_among,
    conversations_of,
    forget_names,
    has_task,
    ids_of,
    is_answered,
    is_lead,
    leads_of,
    of,
    of_each,
    recordings_of,
    tasks_of,
)
from loops.conversation.said import Report, read_report, recorded_turns, unheard_in_recordings, unrecorded_messages

__all__ = [
    "Conversation",
    "Report",
    "answered_among",
    "conversations_of",
    "doubled_calls",
    "forget_names",
    "gated_calls",
    "has_task",
    "ids_of",
    "is_answered",
    "is_lead",
    "leads_of",
    "of",
    "of_each",
    "read_report",
    "recorded_turns",
    "recordings_of",
    "tasks_of",
    "tool_meant_by",
    "unheard_in_recordings",
    "unrecorded_messages",
]
