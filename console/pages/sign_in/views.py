"""Signing in, and where it leads."""

from typing import Any

from django.conf import settings
from django.contrib.auth.forms import AuthenticationForm
from django.contrib.auth.views import LoginView
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect, render
from django.utils import timezone
from django_htmx.http import trigger_client_event

from console.pages import open_page
from console.pages.frame import Frame
from console.pages.guard import load_again, page
from console.pages.sign_in import session
from loops.models import Account, Actor
from loops.runner import agent_registry


class SignInForm(AuthenticationForm):
    error_messages = {
        **AuthenticationForm.error_messages,
        "invalid_login": "That name and password do not match an active account.",
    }

    def clean(self) -> dict[str, Any]:
        if not _passwords_are_on():
            self.add_error(None, "This console does not take passwords. Use single sign-on.")
            return self.cleaned_data
        if self.errors or not self.cleaned_data["username"].isprintable():
            raise self.get_invalid_login_error()
        return super().clean()


class SignIn(LoginView):
    template_name = "sign_in/login.html"
    form_class = SignInForm

    def get(self, request: HttpRequest, *args: Any, **route: Any) -> HttpResponse:
        """Send on whoever is already signed in.

        A POST is not sent on, so that a form in another tab can still sign in someone else.
        """
        onward = self.get_success_url()
        if request.user.is_authenticated:
            return redirect("home" if onward.startswith(request.path) else onward)
        return super().get(request, *args, **route)

    def form_valid(self, form: AuthenticationForm) -> HttpResponse:
        account: Any = form.get_user()
        claim = session.Claim(account, account.backend, self.get_success_url(), timezone.now().timestamp())
        return session.begin(self.request, claim)

    def get_context_data(self, **given: Any) -> dict[str, Any]:
        return super().get_context_data(**given) | {
            "passwords": _passwords_are_on(),
            "no_accounts": not Account.objects.exists(),
            "scripted": settings.DEMO and all(agent.model.scripted for agent in agent_registry.model_agents().values()),
        }


@page()
def home(request: HttpRequest, actor: Actor) -> HttpResponse:
    landing = Frame(actor.account, request.path).landing
    return redirect(landing) if landing else render(request, "sign_in/no_role.html")


@page()
def banners(request: HttpRequest, actor: Actor) -> HttpResponse:
    if open_page.is_outdated(actor.account, request.GET):
        return load_again(request)
    frame = Frame(actor.account, request.path)
    response = render(request, "components/banners.html", {"frame": frame})
    return trigger_client_event(response, "waiting", {"count": frame.waiting})


def _passwords_are_on() -> bool:
    return getattr(settings, "PASSWORD_SIGN_IN", True)
