"""A request's key and further headers, read from the environment each time and stored nowhere."""

import os
import re
from dataclasses import dataclass

from loops.providers.model import Model

MISSING_CREDENTIAL = "The environment variable"  # How the message of a `MissingCredential` starts.
_NAMES_A_SECRET = re.compile("auth|key|token|secret|cookie|password", re.IGNORECASE)


class MissingCredential(Exception):
    """The message names the variable, never its value."""


@dataclass(frozen=True)
class Credentials:
    headers: dict[str, str]
    secrets: tuple[str, ...]  # Hidden wherever the server repeats them.
    private: tuple[str, ...]  # Hidden in errors only: an honest reply may well hold a site's name or address.


def credentials_for(model: Model) -> Credentials:
    key = key_in(model.key_variable) if model.key_variable else ""
    # They are kept by their names in lower case, so that the user's header replaces ours however it is spelled.
    headers = {name.lower(): (name, value) for name, value in model.wire_format.headers(model, key).items()}
    secrets = [key]
    private = []
    for name, variable in (model.headers_env or {}).items():
        value = _read(variable, "[ -~]+", "header")
        headers[name.lower()] = name, value
        if _NAMES_A_SECRET.search(name):
            secrets.append(value.split()[-1])  # Without a scheme, such as "Bearer".
        else:
            private.append(value)
    return Credentials(dict(headers.values()), tuple(secrets), tuple(private))


def key_in(variable: str) -> str:
    return _read(variable, "[!-~]+", "API key")


def _read(variable: str, pattern: str, what: str) -> str:
    value = os.environ.get(variable, "").strip()
    if not re.fullmatch(pattern, value):
        fault = f"holds characters that no {what} has" if value else "is not set"
        raise MissingCredential(f"{MISSING_CREDENTIAL} {variable} {fault}.")
    return value
