"""Find tasks by their words.

- `terms` splits a text or a query into terms.
- `documents` gathers a task's masked text, which the indexer stores.
- `index` asks the database's full-text index for candidates.
- `finding` confirms each candidate against its text, and cuts the snippets.
- `naming` finds the operations that an auditor means by an id or a reference.
"""
