"""What every installation has."""

import secrets
from pathlib import Path

from django.core.exceptions import ImproperlyConfigured

from console import environment as env
from loops.core.keyfile import kept_secret

HOME = env.home()
try:
    HOME.mkdir(mode=0o700, parents=True, exist_ok=True)
    SECRET_KEY = env.text("COUNTERSIGN_SECRET_KEY") or kept_secret(
        HOME / "secret.key", lambda: secrets.token_urlsafe(50)
    )
except OSError as error:
    raise ImproperlyConfigured(f"The data folder {HOME} cannot be used ({error}). Set COUNTERSIGN_HOME.") from None

AGENTS = env.text("COUNTERSIGN_AGENTS")
DEMO = AGENTS == "loops.demo.agents"
# Where people reach the console, for passkeys and for the links in notifications.
PUBLIC_URL = env.text("COUNTERSIGN_URL", "http://localhost:8000").rstrip("/")

INSTALLED_APPS = [
    "console",
    "loops",
    "loops.audit",
    "loops.evals",
    "loops.ingest",
    "loops.insight",
    "loops.outbox",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.humanize",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "django_htmx",
    "axes",
]
MIDDLEWARE = [
    "console.middleware.early_answers.EarlyAnswers",
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "console.middleware.headers.page_headers",
    "console.middleware.masking.masked_requests",
    "console.api.fallback.json_errors",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "django_htmx.middleware.HtmxMiddleware",
    "axes.middleware.AxesMiddleware",
]
ROOT_URLCONF = "console.urls"
AUTH_USER_MODEL = "loops.Account"
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"
TIME_ZONE = "UTC"
USE_I18N = False

# A wheel carries templates/ and static/ inside the package; a checkout has them beside it.
_package = Path(__file__).parents[1]
_assets = _package if (_package / "templates").is_dir() else _package.parent
TEMPLATES = [
    {
        "BACKEND": "console.middleware.masking.MaskedTemplates",
        "NAME": "django",
        "DIRS": [_assets / "templates"],
        "APP_DIRS": True,
        "OPTIONS": {
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "console.pages.frame.frame",
            ]
        },
    }
]
STATIC_URL = "/static/"
STATICFILES_DIRS = [_assets / "static"]
WHITENOISE_USE_FINDERS = True

LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"line": {"class": "console.logs.WithoutContent", "format": "%(asctime)s %(levelname)s %(message)s"}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "line"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {
        "loops": {"level": env.text("COUNTERSIGN_LOG_LEVEL", "INFO").upper()},
        "django": {"handlers": [], "level": "ERROR"},
        "axes": {"level": "ERROR"},  # Its warnings quote what was typed as a name, which is often a password.
        "uvicorn": {"level": "ERROR"},  # It warns of every malformed request.
    },
}
