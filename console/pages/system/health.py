"""Whether this process can serve."""

from django.db import Error as DatabaseError
from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe

from loops.models import WriteSwitch


@require_safe
def healthz(request: HttpRequest) -> JsonResponse:
    try:
        WriteSwitch.is_paused()
    except DatabaseError:
        return JsonResponse({"ready": False, "detail": "The database does not answer."}, status=503)
    return JsonResponse({"ready": True})
