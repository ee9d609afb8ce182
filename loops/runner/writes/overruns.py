"""Forwards to the merged modules, until the last importer has been changed."""

from loops.runner.writes.dispatch import RENEW_OVERRUNS_SECONDS as RENEW_SECONDS
from loops.runner.writes.dispatch import renew_overruns as renew

__all__ = ["RENEW_SECONDS", "renew"]
