"""Match what a person typed into a filter, whatever its letter case and the spaces around it."""

import re

from django.db.models import Func, Value
from django.db.models.functions import Lower, Trim
from django.db.models.lookups import Exact

from loops.models.fields import ContentField

ID = re.compile(r"\b(?:t|op)_[0-9a-z]{10,29}\b")


def folded(column: str | Value) -> Func:
    return Lower(Trim(column))


def reads_as(column: str, typed: str) -> Exact:
    return Exact(folded(column), folded(Value(typed.strip(), ContentField())))
