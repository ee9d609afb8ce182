"""Turning bytes into text, for every file or body that holds JSON.

People save JSON as UTF-8, with or without a byte order mark, and PowerShell's `>` saves it as UTF-16. The standard
library tells these apart, and UTF-32 too, by the first four bytes.
"""

import io
import json
from typing import Any


def text_of(data: bytes) -> str:
    """Decode bytes, and leave their line endings as they are. Raises UnicodeDecodeError."""
    return data.decode(_encoding_of(data))


def open_text(file: "io.BufferedReader[Any]", errors: str = "strict") -> io.TextIOWrapper:
    """Decode a file as it is read, with every kind of line ending turned into a newline."""
    return io.TextIOWrapper(file, _encoding_of(file.peek(4)), errors)


def _encoding_of(start: bytes) -> str:
    return json.detect_encoding(start[:4])
