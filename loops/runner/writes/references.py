"""Find, in a write's result, the reference by which the service knows it."""

from collections.abc import Mapping
from decimal import Decimal
from typing import Any

from loops.core import jsontext, results
from loops.core.results import Acceptance, Result
from loops.models import Operation
from loops.models.fields import new_salt
from loops.runner import agent_registry
from loops.tools.contract import LONGEST_REFERENCE
from loops.tools.tool import WriteTool


def learn_from(operation: Operation, result: Result) -> dict[str, Any]:
    """The changes to the operation's columns. There are none if the result gives no new reference."""
    if operation.task.erased_at:  # Its mask is gone, so nothing could tell whether the reference is sensitive.
        return {}
    field = _declared_field(operation)
    given = result.reference if isinstance(result, Acceptance) else _value_of(field, result)
    reference = given or operation.service_reference or operation.accepted_reference
    if reference == operation.service_reference:
        return {}
    if field:  # An acceptance does not name the field, so the mask would not learn the value from it.
        operation.task.note_sensitive([jsontext.dumps({field: reference})])
    return {"service_reference": reference, "reference_field": field, "reference_salt": new_salt()}


def _declared_field(operation: Operation) -> str:
    agent = agent_registry.agents().get(operation.task.agent)
    tool = agent.tools.get(operation.tool) if agent else None
    return (tool.service_reference or "") if isinstance(tool, WriteTool) else ""


def _value_of(field: str, result: Result) -> str:
    """It is read from what the tool returned, since the result that is stored may have been too large to keep that."""
    if not field:
        return ""
    try:
        data = result.returned if isinstance(result.returned, Mapping) else _as_json(result.returned)
        value = _as_json(data[field])
    except Exception:  # A write that returned has happened, whatever is wrong with its value.
        return ""
    is_id = isinstance(value, str | int | Decimal) and not isinstance(value, bool)
    return str(value) if is_id and len(str(value)) <= LONGEST_REFERENCE else ""


def _as_json(value: Any) -> Any:
    return jsontext.loads(results.serialise(value))
