"""Installations have run these files already, so an edit would reach only new ones."""

import hashlib

import pytest

from tests.support.database import ROOT

RELEASED = {
    "console/migrations/0001_initial.py": "d76e9918e86c50b89d838fd2550ec819",
    "loops/audit/migrations/0001_initial.py": "81579ea7f94dccdba25609d1bfd48977",
    "loops/insight/migrations/0001_initial.py": "aec762f3b1790c61c82086ef54803ba1",
    "loops/migrations/0001_initial.py": "f5f71c850d743d8615389ca63a163554",
    "loops/outbox/migrations/0001_initial.py": "f174feab779c73a26da8d733f0a1f144",
}


@pytest.mark.parametrize("path", RELEASED)
def test_a_released_migration_is_unchanged(path):
    digest = hashlib.sha256((ROOT / path).read_text(encoding="utf-8").encode()).hexdigest()
    assert digest[:32] == RELEASED[path], "Put the change in a new migration."
