"""Digests of JSON values."""

import decimal
import hashlib
from decimal import Decimal
from typing import Any

from loops.core import jsontext

EXACT = decimal.Context(prec=decimal.MAX_PREC, Emax=decimal.MAX_EMAX, Emin=decimal.MIN_EMIN)


def digest(value: Any) -> str:
    return hashlib.sha256(jsontext.dumps(value, sort_keys=True).encode()).hexdigest()


def sameness(value: Any) -> str:
    """A digest under which 10, 10.0 and "10" are one value, as they are to whoever is paid twice."""
    return digest(_as_text(value))


def _as_text(value: Any) -> Any:
    if isinstance(value, dict):
        return {key: _as_text(item) for key, item in value.items()}
    if isinstance(value, list):
        return [_as_text(item) for item in value]
    if isinstance(value, int | Decimal) and not isinstance(value, bool):
        return f"{EXACT.normalize(Decimal(value)):f}"
    return value
