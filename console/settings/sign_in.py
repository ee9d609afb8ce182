"""Passwords, sessions, lock-out and single sign-on."""

from datetime import timedelta

from django.core.exceptions import ImproperlyConfigured

from console import environment as env
from console.pages.sso.configuration import read_sign_on
from console.settings.base import INSTALLED_APPS, MIDDLEWARE, PUBLIC_URL
from loops.core.passkey_site import NO_SITE, site_of

LOGIN_URL = "login"
LOGIN_REDIRECT_URL = "home"
LOGOUT_REDIRECT_URL = "login"
SESSION_COOKIE_AGE = 12 * 3600
CSRF_FAILURE_VIEW = "console.pages.sign_in.stale_form.refuse"
AUTHENTICATION_BACKENDS = ["axes.backends.AxesStandaloneBackend", "django.contrib.auth.backends.ModelBackend"]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": "django.contrib.auth.password_validation.MinimumLengthValidator", "OPTIONS": {"min_length": 10}},
    {"NAME": "django.contrib.auth.password_validation.CommonPasswordValidator"},
]

# By name alone: a whole office shares one address, and one guesser has many.
AXES_LOCKOUT_PARAMETERS = ["username"]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = timedelta(minutes=15)
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_DISABLE_ACCESS_LOG = True
AXES_LOCKOUT_TEMPLATE = "locked_out.html"
SILENCED_SYSTEM_CHECKS = ["axes.W006"]

REQUIRE_PASSKEYS = env.switch("COUNTERSIGN_REQUIRE_PASSKEYS", False)
if REQUIRE_PASSKEYS and not site_of(PUBLIC_URL):
    raise ImproperlyConfigured(f"With COUNTERSIGN_REQUIRE_PASSKEYS on, no approver or admin could sign in. {NO_SITE}")

SINGLE_SIGN_ON = read_sign_on()
PASSWORD_SIGN_IN = env.switch("COUNTERSIGN_PASSWORD_SIGN_IN", True)
if not PASSWORD_SIGN_IN:
    if not SINGLE_SIGN_ON:
        raise ImproperlyConfigured(
            "With COUNTERSIGN_PASSWORD_SIGN_IN off nobody could sign in: set COUNTERSIGN_SSO_ISSUER."
        )
    AUTHENTICATION_BACKENDS.remove("django.contrib.auth.backends.ModelBackend")  # Which ends its sessions, too.
if SINGLE_SIGN_ON:
    INSTALLED_APPS += ["allauth.account", "allauth.socialaccount", "allauth.socialaccount.providers.openid_connect"]
    MIDDLEWARE += ["allauth.account.middleware.AccountMiddleware"]
    AUTHENTICATION_BACKENDS += ["console.pages.sso.identities.SignedOn"]
    ACCOUNT_USER_MODEL_EMAIL_FIELD = None
    SOCIALACCOUNT_ADAPTER = "console.pages.sso.views.Adapter"
    SOCIALACCOUNT_PROVIDERS = {"openid_connect": {"APPS": [SINGLE_SIGN_ON.app]}}
