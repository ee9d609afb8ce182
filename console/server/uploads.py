"""An import's body may be far larger than any other. So its sender is checked before a byte of it is taken."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from importlib import import_module
from io import BytesIO

from django.conf import settings
from django.contrib.auth import get_user
from django.core.handlers.asgi import ASGIRequest

from console.external.incoming import Refused, on_the_record, token_holder
from console.middleware.early_answers import IMPORT_PATHS
from console.server import threads
from console.server.protocol import Scope, header
from loops.actions import access
from loops.actions.errors import Busy
from loops.models import Account, Actor

_under_way = 0


@asynccontextmanager
async def admitted(scope: Scope) -> AsyncIterator[None]:
    """Let a large import in for the length of the block, or raise a `Refusal`. Any other request just passes.

    Only a few are let in at once, since each may fill a temporary file while it waits for its thread.
    """
    global _under_way
    length = header(scope, "content-length")
    is_ordinary = length and int(length) <= settings.REQUEST_BYTES  # Any route takes that much from anyone.
    is_bodiless = not length and not header(scope, "transfer-encoding")
    if scope["path"] not in IMPORT_PATHS or is_ordinary or is_bodiless:
        yield
        return
    threads.API.require_room()
    await threads.API.run(lambda: _require_importer(scope))
    if _under_way >= threads.IMPORTS.queue:
        raise Busy("The server is busy with imports. Try again shortly.", threads.IMPORTS.retry_after)
    _under_way += 1
    try:
        yield
    finally:
        _under_way -= 1


def _require_importer(scope: Scope) -> None:
    actor = token_holder(scope) if scope["path"].startswith("/api/") else _signed_in(scope)
    with on_the_record(actor, f"POST {scope['path']}"):
        access.require(actor, IMPORT_PATHS[scope["path"]])


def _signed_in(scope: Scope) -> Actor:
    """Who the session cookie names. Django's middleware would tell, but it runs only after the body has been read."""
    request = ASGIRequest({**scope, "query_string": b""}, BytesIO())
    sessions = import_module(settings.SESSION_ENGINE)
    request.session = sessions.SessionStore(request.COOKIES.get(settings.SESSION_COOKIE_NAME))
    account = get_user(request)
    if not isinstance(account, Account):
        raise Refused(403, "You are not signed in, so nothing was imported. Sign in, and send it again.")
    return Actor(account)
