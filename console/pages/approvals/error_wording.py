"""A broken rule in the words of support staff. The model, and the API, are told it in a schema's terms."""

import re
from typing import Any

from loops.core import jsontext
from loops.tools.validation import Problem

_RULES = {
    "minimum": "This must be at least {}.",
    "maximum": "This must be at most {}.",
    "exclusiveMinimum": "This must be greater than {}.",
    "exclusiveMaximum": "This must be less than {}.",
    "multipleOf": "This must be a multiple of {}.",
    "minLength": "This must have at least {} character{s}.",
    "maxLength": "This must have at most {} character{s}.",
    "minItems": "This must have at least {} row{s}.",
    "maxItems": "This must have at most {} row{s}.",
    "minProperties": "This must have at least {} field{s}.",
    "maxProperties": "This must have at most {} field{s}.",
    "uniqueItems": "Two rows are the same, and each must be different.",
    "const": "This must be {}.",
    "enum": "This must be one of {}.",
}
_TYPES = {
    "string": "text",
    "integer": "a whole number",
    "number": "a number",
    "boolean": "yes or no",
    "array": "a list",
    "object": "a set of fields",
    "null": "empty",
}
_FORMATS = {
    "date": "Write a date like 2026-03-31.",
    "date-time": "Write a date and a time like 2026-03-31T14:30:00Z.",
    "uuid": "Write an id like 123e4567-e89b-12d3-a456-426614174000.",
}
_PYDANTIC_PREFIX = re.compile(r"^(Value error|Assertion failed), ")
_PYDANTIC_SUBJECT = re.compile(r"^(Decimal input|Input|String|List|Set|Tuple|Dictionary|Value|Date) should")


def of_problem(problem: Problem) -> str:
    keyword, limit = problem.keyword, problem.limit
    match keyword:
        case "":
            return of_rule(problem.rule)
        case "minLength" if limit == 1:
            return "This cannot be empty."
        case "type":
            types = [limit] if isinstance(limit, str) else limit
            return f"This must be {' or '.join(_TYPES[name] for name in types)}."
        case "format" if limit in _FORMATS:
            return _FORMATS[limit]
        case "pattern":
            return f"This must match the pattern {limit}"  # A full stop would look like a part of the pattern.
        case _ if keyword in _RULES:
            return _RULES[keyword].format(_listed(limit), s="" if limit == 1 else "s")
    return "This is not in the form that the tool expects."


def of_rule(rule: str) -> str:
    """Reword a rule that comes as text: pydantic's, a tool's own validator's, or ours, such as "is required"."""
    said, own = _PYDANTIC_PREFIX.subn("", rule)
    if not own:
        said = _PYDANTIC_SUBJECT.sub("This must", said).partition(" after validation")[0]
    if said.startswith(("is ", "must ", "cannot ", "fits ", "holds ")):
        said = f"This {said}"
    return f"{said[:1].upper()}{said[1:].rstrip('.')}."


def _listed(limit: Any) -> str:
    return ", ".join(map(jsontext.dumps, limit if isinstance(limit, list) else [limit]))
