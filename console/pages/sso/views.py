"""The views of single sign-on. allauth is used only to speak OpenID Connect.

Its own accounts, pages and e-mail matching are never reached.
"""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NoReturn
from urllib.parse import quote_plus, urlsplit

from allauth.core.exceptions import ImmediateHttpResponse
from allauth.socialaccount.adapter import DefaultSocialAccountAdapter
from allauth.socialaccount.providers.oauth2.views import OAuth2CallbackView
from allauth.socialaccount.providers.openid_connect.views import OpenIDConnectOAuth2Adapter
from django.conf import settings
from django.http import HttpRequest, HttpResponse
from django.shortcuts import render
from django.urls import reverse
from django.utils import timezone
from django.views.decorators.http import require_GET
from requests import RequestException

from console.pages.guard import next_page
from console.pages.sign_in import session
from console.pages.sso import identities
from console.pages.sso.configuration import APP_ID
from loops.actions.errors import Refusal
from loops.audit import sign_ins

log = logging.getLogger(__name__)


class Client(OpenIDConnectOAuth2Adapter):
    def get_callback_url(self, request: HttpRequest, app: Any) -> str:
        return settings.PUBLIC_URL + reverse("sso_callback")

    def get_access_token_data(self, request: HttpRequest, app: Any, client: Any, **more: Any) -> Any:
        if client.basic_auth:  # RFC 6749, 2.3.1: both are form-encoded first, which allauth leaves out.
            client.consumer_key, client.consumer_secret = quote_plus(app.client_id), quote_plus(app.secret)
        return super().get_access_token_data(request, app, client, **more)


class Adapter(DefaultSocialAccountAdapter):
    def pre_social_login(self, request: HttpRequest, sociallogin: Any) -> NoReturn:
        said = sociallogin.account.extra_data
        token, more = said.get("id_token", {}), said["userinfo"]
        if token.get("sub") != more["sub"]:
            _refuse(request, "The provider's ID token is missing, or is about someone else.")
        try:
            account = identities.account_for(more | token)
        except Refusal as refusal:
            sign_ins.record_attempt("session.fail", None)  # Not by the signal, which counts wrong passwords.
            _refuse(request, refusal.detail)
        backend = f"{identities.__name__}.{identities.SignedOn.__name__}"
        onward = sociallogin.get_redirect_url(request) or reverse("home")
        raise ImmediateHttpResponse(session.begin(request, session.Claim(account, backend, onward, _proved_at(token))))

    def on_authentication_error(
        self, request: HttpRequest, provider: Any, exception: Exception | None = None, **more: Any
    ) -> NoReturn:
        if isinstance(exception, RequestException):
            _give_up(request, exception)
        if exception:
            log.warning("single sign-on failed: %s", type(exception.__cause__ or exception).__name__)
            _refuse(request, "The provider refused this console's credentials, or sent a token that is not valid.")
        if "error" in request.GET:
            _refuse(request, "The sign-in was cancelled, or the provider refused it.")
        _refuse(request, "This sign-in has expired, or was begun in another browser.")


@require_GET
def start(request: HttpRequest) -> HttpResponse:
    """Redirect to the provider.

    A link leads here, not a form, because the content security policy's form-action would stop a form's redirect to
    another site.
    """
    wanted = next_page(request)
    provider = Client(request, APP_ID).get_provider()
    provider.oauth2_adapter_class = Client
    with _asking_the_provider(request):
        # Adding a passkey needs a fresh sign-in, so on the way to that page the provider is told to ask anew.
        afresh = {"auth_params": {"max_age": "0"}} if urlsplit(wanted).path == reverse("password") else {}
        return provider.redirect(request, "login", wanted or None, **afresh)


@require_GET
def callback(request: HttpRequest) -> HttpResponse:
    with _asking_the_provider(request):
        return OAuth2CallbackView.adapter_view(Client(request, APP_ID))(request)


def _proved_at(token: dict[str, Any]) -> float:
    """When the provider last had the person prove who they are. If it does not say, that is taken to be now."""
    now, said = timezone.now().timestamp(), token.get("auth_time")
    return said if isinstance(said, int | float) and 0 <= said < now else now


@contextmanager
def _asking_the_provider(request: HttpRequest) -> Iterator[None]:
    try:
        yield
    except (RequestException, KeyError) as error:  # allauth indexes the provider's documents as they come.
        _give_up(request, error)


def _give_up(request: HttpRequest, error: Exception) -> NoReturn:
    log.warning("single sign-on could not use COUNTERSIGN_SSO_ISSUER: %s", type(error).__name__)
    _refuse(request, "The provider cannot be reached, or did not answer as OpenID Connect says.", 502)


def _refuse(request: HttpRequest, detail: str, status: int = 403) -> NoReturn:
    raise ImmediateHttpResponse(render(request, "sso/refused.html", {"detail": detail}, status=status))
