"""The provider's routes that the proxy passes on.

All accounts share the provider's key, so a route is listed only if we can tell whose things it reaches. That leaves out
files, batches and whatever lists all that the key has made.
"""

import re
from dataclasses import dataclass

from console.external.incoming import Refused
from loops.ingest.proxy.bodies import RECORDED_PATHS

_ROUTES = [
    *(f"POST {path}" for path in sorted(RECORDED_PATHS)),
    "POST messages/count_tokens",
    "POST embeddings",
    "POST moderations",
    "GET models",
    "GET models/MODEL",
    "POST responses/compact",
    "POST responses/input_tokens",
    "GET|DELETE responses/RESPONSE",
    "POST responses/RESPONSE/cancel",
    "GET responses/RESPONSE/input_items",
    "POST conversations",
    "GET|POST|DELETE conversations/CONVERSATION",
    "GET|POST conversations/CONVERSATION/items",
    "GET|DELETE conversations/CONVERSATION/items/ITEM",
]
# The path goes to the provider as it is. So an id has only characters that need no escape, and cannot be "..".
_ID = r"[A-Za-z0-9_][A-Za-z0-9_.:@=+-]*"
_PARTS = {
    "RESPONSE": f"(?P<response>{_ID})",
    "CONVERSATION": f"(?P<conversation>{_ID})",
    "ITEM": _ID,
    "MODEL": f"{_ID}(?:/{_ID})*",  # Many servers put the maker before a model's name.
}


@dataclass(frozen=True)
class Route:
    """One request's method and path, with the ids that the path names."""

    method: str
    path: str
    response: str = ""
    conversation: str = ""

    @property
    def is_recorded(self) -> bool:
        return self.path in RECORDED_PATHS

    @property
    def is_responses_api(self) -> bool:
        """Whether the request may name responses, items or conversations that the provider keeps."""
        return self.path.startswith(("responses", "conversations"))

    @property
    def makes_conversation(self) -> bool:
        return self.path == "conversations"

    @property
    def is_compaction(self) -> bool:
        return self.path == "responses/compact"

    @property
    def fetches_response(self) -> bool:
        return self.method == "GET" and self.path == f"responses/{self.response}"


def _pattern(route: str) -> re.Pattern[str]:
    methods, template = route.split()
    path = "/".join(_PARTS.get(part, part) for part in template.split("/"))
    return re.compile(f"(?:{methods}) {path}")


_PATTERNS = [_pattern(route) for route in _ROUTES]


def find_route(method: str, path: str) -> Route:
    for pattern in _PATTERNS:
        if found := pattern.fullmatch(f"{method} {path}"):
            return Route(method, path, **found.groupdict())
    raise Refused(404, f"The proxy passes on only these: {', '.join(_ROUTES)}.")
