"""Real transcripts, replies and workloads. They are other people's, so they are kept beside the checkout."""

import json
from pathlib import Path

import pytest

SHARED = Path(__file__).parents[3] / "shared"
DATA = SHARED / "data"
NOT_HERE = "../shared is not beside this checkout"
needs_shared = pytest.mark.skipif(not SHARED.is_dir(), reason=NOT_HERE)


def expected_of(folder):
    """What each file in this folder of the data should give, by its name. It is empty if the data is not here."""
    return json.loads((DATA / folder / "expected.json").read_text()) if SHARED.is_dir() else {}
