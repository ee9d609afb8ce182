"""The auditor's route."""

from django.http import StreamingHttpResponse
from ninja import Router

from console.api.auth import Request
from console.api.schemas import problems
from console.pages.audit import downloads, forms
from loops.actions import access
from loops.models import Right

router = Router(tags=["audit"])
_FILTERS = [
    {"in": "query", "name": name, "description": field.help_text or field.label or "", "schema": {"type": "string"}}
    for name, field in forms.OperationFilters.base_fields.items()
]
_CSV = {"description": "OK", "content": {"text/csv": {"schema": {"type": "string"}}}}


@router.get(
    "/audit/operations.csv", response=problems(), openapi_extra={"parameters": _FILTERS, "responses": {200: _CSV}}
)
def export_operations(request: Request) -> StreamingHttpResponse:
    """The operations as CSV, newest first, with the audit page's filters. It needs an auditor, and is logged."""
    access.require(request.auth, Right.AUDIT)
    return downloads.operations_csv(request.auth, request.GET)
