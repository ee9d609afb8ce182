"""What waits. Views and workers are synchronous; only this package is async, so that waiting costs no thread."""
