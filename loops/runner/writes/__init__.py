"""The life of a write, from a model's call to its outcome.

The promise is that what a person approved is exactly what runs, and that it runs at most once. A write takes the same
path whether our own loop or an outside agent proposed it. It is stored as an `Operation`, whose states and legal moves
are the table in `loops.core.transitions`:

    pending -> approved -> dispatched -> succeeded or failed
       ^          |            |               ^
       +----------+            +-> unknown or accepted
        ask again

Until it is dispatched, a write can also end without running: rejected, sent back, expired or cancelled.

Four rules keep the promise.

1. An approval is of one *digest*, which covers the arguments and the effect that the approver was shown. Whatever
   changes those terms, or could change the approver's mind, makes a new revision with a new digest. The write is then
   pending again.

2. The move to `dispatched` is committed before the tool is entered, and no move leads back from it. So a crash can
   leave an outcome unknown, but it cannot repeat a write. An unknown outcome is never tried again. It ends when the
   tool answers late, when its reconcile hook finds out, or when a person says what happened.

3. An operation moves only while its task is locked. Decisions, messages, cancelling and dispatch therefore happen
   one after another, and each sees what the one before it did. No lock is kept while a hook or a tool runs, so a worker
   reads the operation, asks the hooks, locks the task, and starts again if the operation has changed meanwhile.

4. A write *holds* its subject, such as an order, from just before its dispatch until its outcome is known. A second
   write on that subject waits, and is then judged against what the first one did.

Read the files in this order:

    propose     turns a model's call into an operation
    decide      applies what people, policy and time decide, up to `approved`
    dispatch    takes the hold, checks everything again, commits, and enters the tool
    outcomes    records what came of it, however late that is learned
    reconcile   asks the tool's hook about a write that is unknown or only accepted

They are served by:

    hooks          asks a tool what a call would do, and who must approve it
    moves          stores each move, together with its audit entry
    by_policy      gathers the facts that decide whether a write may go without a person
    ledger         keeps the totals of allowances
    restore_guard  pauses all writes if the database has gone back in time
"""
