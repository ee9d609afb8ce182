"""The audit log: a record of who did what, which shows when anything in it, or anything that it describes, is changed.

An entry is appended in the transaction that makes the change it records (`log`). Each entry holds the digest of the one
before it (`chain`), so an entry cannot be changed alone. Whoever can write the database could still rewrite the whole
chain, so its head is also signed and kept elsewhere (`checkpoints`, `signing`).

Entries are kept for good, but content must be erasable. So an entry holds only ids, names, states and keyed digests
(`facts`, `transcripts`). Erasure destroys a task's content and the salt of its keys (`erasure`), and the chain stays
whole.

`verify` follows the chain, and then works out every fact again from the tables and compares it with what was logged
(`records`, `people`, `ledger`, `rules`, `pictures`). An auditor without the database can check a signed stretch of the
log, called a bundle (`extracts`, `disclosures`, `bundles`).

`history`, `sums` and `samples` answer the auditor's questions about operations.
"""
