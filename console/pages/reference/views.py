"""The API reference."""

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.api import api
from console.pages.guard import page
from console.pages.reference.openapi import Reference
from console.pages.shell_commands import shell_command
from loops.models import Actor


@page()
def reference(request: HttpRequest, actor: Actor) -> HttpResponse:
    shown = {
        "api": Reference(api.get_openapi_schema(), settings.PUBLIC_URL),
        "token_command": shell_command("token", actor.name),
    }
    return render(request, "reference/index.html", shown)
