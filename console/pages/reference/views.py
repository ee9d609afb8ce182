"""The API reference."""

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.api import api
from console.pages.guard import page
from console.pages.reference.openapi import Reference
from loops.models import Actor


@page()
def reference(request: HttpRequest, actor: Actor) -> HttpResponse:
    return render(request, "reference/index.html", {"api": Reference(api.get_openapi_schema(), settings.PUBLIC_URL)})
