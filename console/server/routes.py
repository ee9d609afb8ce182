"""Routes that are plain ASGI applications, and that Django never sees: `path("agents/<name>/mcp", app)`.

The path's parts are in `scope["path_params"]`. The host, TLS and the body's size are checked before; signing in is the
route's own job. A route that only waits or streams needs no place here: a Django view can return a `Held`, or a
`StreamingHttpResponse` over an async generator."""

from typing import Any, cast

from django.urls import URLPattern, path

from console.external.mcp_route import serve_mcp
from console.external.proxy import proxy
from console.external.traces import take_traces

ROUTES: list[URLPattern] = [
    path("agents/<agent>/mcp", cast(Any, serve_mcp)),
    path("agents/<agent>/v1/<path:rest>", cast(Any, proxy)),
    path("v1/traces", cast(Any, take_traces)),
]
