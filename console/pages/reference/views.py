"""The API reference."""

import shlex
import sys
from pathlib import Path

from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render

from console.api import api
from console.pages.guard import page
from console.pages.reference.openapi import Reference
from loops.models import Actor


@page()
def reference(request: HttpRequest, actor: Actor) -> HttpResponse:
    # The demo keeps its data where other commands do not look.
    home = f"COUNTERSIGN_HOME={shlex.quote(str(settings.HOME))} " if settings.DEMO else ""
    shown = {
        "api": Reference(api.get_openapi_schema(), settings.PUBLIC_URL),
        "token_command": f"{home}{shlex.join([_program(), 'token', actor.name])}",
    }
    return render(request, "reference/index.html", shown)


def _program() -> str:
    """Return the name by which to run `countersign`. The demo needs its whole path, since it is not on the PATH."""
    return str(Path(sys.executable).with_name("countersign")) if settings.DEMO else "countersign"
