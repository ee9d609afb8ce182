import io
import json
from pathlib import Path

import pytest

from loops.transcripts import read


@pytest.fixture(scope="session")
def load():
    """Read bytes, text, or a value saved as JSON."""

    def load(data, **options):
        data = data if isinstance(data, str | bytes) else json.dumps(data)
        return list(read(io.BytesIO(data.encode() if isinstance(data, str) else data), **options))

    return load


@pytest.fixture(scope="session")
def samples():
    """The same conversation in each format: two look-ups at once, the second of which fails, and an answer."""
    folder = Path(__file__).with_name("samples")
    return {path.stem: json.loads(path.read_text()) for path in sorted(folder.iterdir())}
