"""How an erasure is carried out. `loops.actions.privacy` says who may ask for one, and applies retention.

- `reach` finds every task that holds a copy of a conversation.
- `obstacles` says why they cannot be erased yet.
- `rows` empties those tasks, in one transaction.
- `files` then rids SQLite's files of what the emptied rows left behind, with `search_index` and `page_gaps`.

SQLite has one writer, and approved writes wait for it. So all long work is cut into short transactions, by `pacing`.
"""
