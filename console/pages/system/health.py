"""Whether this process can serve."""

from django.http import HttpRequest, JsonResponse
from django.views.decorators.http import require_safe

from loops.runner import outages


@require_safe
def healthz(request: HttpRequest) -> JsonResponse:
    if problem := outages.problem():
        return JsonResponse({"ready": False, "detail": problem}, status=503)
    return JsonResponse({"ready": True})
