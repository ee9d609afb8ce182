"""What the runner tells the layers above it, such as search, webhooks and open pages, which it may not import.

The comment beside each signal names its arguments.
"""

from django.dispatch import Signal

# Sent inside the transaction that makes the change, so that what a receiver writes commits with it.
operation_changed = Signal()  # operation, move (None when it is put up), actor, and notifies
task_ended = Signal()  # task
call_added = Signal()  # task, which is a session

# Sent after the commit.
step_ended = Signal()  # task_id, of a session one of whose calls may have news for its caller
