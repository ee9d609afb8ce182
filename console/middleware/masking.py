"""The console turns masking on for every GET request and every template. `loops.masks` says what that does."""

from collections.abc import Callable, Iterator
from typing import Any

from django.http import FileResponse, HttpRequest, StreamingHttpResponse
from django.http.response import HttpResponseBase
from django.template.backends import django as backend
from django.utils.safestring import SafeString

from loops import masks

Responder = Callable[[HttpRequest], HttpResponseBase]


def masked_requests(get_response: Responder) -> Responder:
    """Middleware that masks throughout a GET or a HEAD. Other methods call actions, which need the stored text."""

    def middleware(request: HttpRequest) -> HttpResponseBase:
        if request.method in ("GET", "HEAD"):
            with masks.showing():
                response = get_response(request)
        else:
            response = get_response(request)
        if isinstance(response, StreamingHttpResponse) and not isinstance(response, FileResponse):
            pieces = response.streaming_content
            if isinstance(pieces, Iterator):
                response.streaming_content = masks.shown_pieces(pieces)
        return response

    return middleware


class MaskedTemplate(backend.Template):
    def render(self, context: Any = None, request: HttpRequest | None = None) -> SafeString:
        with masks.showing():
            return super().render(context, request)


class MaskedTemplates(backend.DjangoTemplates):
    def from_string(self, template_code: str) -> MaskedTemplate:
        return MaskedTemplate(super().from_string(template_code).template, self)

    def get_template(self, template_name: str) -> MaskedTemplate:
        return MaskedTemplate(super().get_template(template_name).template, self)
