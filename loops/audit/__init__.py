"""The audit log. Each function of `log` must be called in the transaction that makes the change it records."""
