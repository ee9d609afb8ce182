"""Forwards to the merged modules, until the last importer has been changed."""

from loops.runner.writes.dispatch import refresh
from loops.runner.writes.dispatch import refresh_is_due as is_due

__all__ = ["is_due", "refresh"]
