"""The digest of a JSON value, and the arithmetic in which no digit of a number is lost."""

import decimal
import hashlib
from typing import Any

from loops.core import jsontext

# Python's default context rounds to 28 digits. Sums of money and the numbers in stored keys use this one instead.
EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)


def digest(value: Any) -> str:
    """Give the SHA-256 of a value's JSON with sorted keys. These digests are stored, so the formula may not change."""
    return hashlib.sha256(jsontext.dumps(value, sort_keys=True).encode()).hexdigest()
