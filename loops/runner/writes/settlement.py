"""Forwards to the merged modules, until the last importer has been changed."""

from loops.runner.writes.reconcile import start_due_checks

__all__ = ["start_due_checks"]
