"""The API's authentication: a bearer token, which has its account's roles.

A browser's sign-in is never accepted here, so the API needs no CSRF check.
"""

from django.http import HttpRequest
from ninja.security import HttpBearer

from loops.actions import accounts
from loops.models import Actor


class Request(HttpRequest):
    auth: Actor


class BearerToken(HttpBearer):
    def authenticate(self, request: HttpRequest, token: str) -> Actor | None:
        return accounts.authenticate_token(token.strip())
