from functools import partial
from importlib.util import find_spec
from logging import LogRecord
from pathlib import Path
from urllib.parse import urlsplit

from jobs.spec.values import parse_mib, parse_seconds
from portal import options
from portal.celery import app as celery_app  # noqa: F401 (whatever sends a message needs the app)
from portal.home import Home
from portal.options import read

_home = Home.open()
_checkout = Path(__file__).parents[1]

# What operators set; docs/operating.md describes each.

HOME = _home.path
DEMO = read("GPUYARD_DEMO", options.flag, "no")  # Set by `up --demo`.
PUBLIC_URL = read("GPUYARD_PUBLIC_URL", options.origin, "")
TIME_ZONE = read("GPUYARD_TIME_ZONE", options.time_zone, "UTC")
SIMULATED_GPUS = read("GPUYARD_SIMULATED_GPUS", options.count, "4" if DEMO else "0")
LOCAL_CPUS = read("GPUYARD_LOCAL_CPUS", options.count, "0")
LOCAL_MEMORY_MIB = read("GPUYARD_LOCAL_MEMORY", parse_mib, "0M")
MAX_OPPORTUNISTIC = read("GPUYARD_MAX_OPPORTUNISTIC", options.count, "1000")
TASK_UID = read("GPUYARD_TASK_UID", options.uid, "65534")
REQUIRED_ISOLATION = read("GPUYARD_REQUIRED_ISOLATION", options.isolation_layers, "")
READABLE_FOLDERS = read("GPUYARD_READABLE_FOLDERS", partial(options.readable_folders, HOME), "")
MAX_UPLOAD_MIB = read("GPUYARD_MAX_UPLOAD", parse_mib, "10G")
MAX_UNPACKED_MIB = read("GPUYARD_MAX_UNPACKED", parse_mib, "50G")
MAX_ARCHIVE_FILES = read("GPUYARD_MAX_ARCHIVE_FILES", options.count, "1000000")
MAX_UNPACK_RATIO = read("GPUYARD_MAX_UNPACK_RATIO", options.count, "200")
MAX_ENTRY_MIB = read("GPUYARD_MAX_ENTRY", parse_mib, "50G")
MAX_FETCH_SECONDS = read("GPUYARD_MAX_FETCH_TIME", parse_seconds, "2h")
MAX_REDIRECTS = read("GPUYARD_MAX_REDIRECTS", options.count, "10")
DOWNLOAD_HOSTS = tuple(read("GPUYARD_DOWNLOAD_HOSTS", str, "").replace(",", " ").split())
S3_PREFIXES = tuple(read("GPUYARD_S3_PREFIXES", str, "").replace(",", " ").split())
CACHE_MIB = read("GPUYARD_CACHE_SIZE", parse_mib, "100G")
SMTP_SERVER = read("GPUYARD_SMTP_URL", options.smtp_server, "")
MAIL_FROM = read("GPUYARD_MAIL_FROM", partial(options.sender, bool(SMTP_SERVER)), "")
SECRET_KEY = read("GPUYARD_SECRET_KEY", str, "") or _home.secret_key()
DEBUG = read("GPUYARD_DEBUG", options.flag, "no")
REDIS_URL = read("REDIS_URL", options.redis_url, "")
DATABASES = {"default": read("DATABASE_URL", options.database, "sqlite:///gpuyard.sqlite3")}

# Database

if DATABASES["default"]["ENGINE"].endswith("sqlite3"):
    DATABASES["default"]["NAME"] = _home.private_file(DATABASES["default"]["NAME"])
    DATABASES["default"]["OPTIONS"] = {
        # A deferred transaction that turns into a write fails at once instead of waiting.
        "transaction_mode": "IMMEDIATE",
        "timeout": 30,
        "init_command": "PRAGMA journal_mode=WAL",
    }
DATABASES["default"] |= {"CONN_MAX_AGE": 600, "CONN_HEALTH_CHECKS": True}
DEFAULT_AUTO_FIELD = "django.db.models.BigAutoField"

# The site

INSTALLED_APPS = [
    "portal",
    "jobs",
    "devices",
    "django.contrib.auth",
    "django.contrib.contenttypes",
    "django.contrib.messages",
    "django.contrib.sessions",
    "django.contrib.staticfiles",
    "axes",
    "bootstrap",
    "django_bootstrap5",
    "django_filters",
    "django_htmx",
    "drf_spectacular",
    "drf_spectacular_sidecar",
    "heroicons",
    "knox",
    "rest_framework",
]
MIDDLEWARE = [
    "django.middleware.security.SecurityMiddleware",
    "whitenoise.middleware.WhiteNoiseMiddleware",
    "csp.middleware.CSPMiddleware",
    "django.contrib.sessions.middleware.SessionMiddleware",
    "django.middleware.common.CommonMiddleware",
    "django.middleware.csrf.CsrfViewMiddleware",
    "django.contrib.auth.middleware.AuthenticationMiddleware",
    "portal.accounts.middleware.SignInRequiredMiddleware",
    "django.contrib.messages.middleware.MessageMiddleware",
    "django.middleware.clickjacking.XFrameOptionsMiddleware",
    "axes.middleware.AxesMiddleware",
]
ROOT_URLCONF = "portal.urls"
WSGI_APPLICATION = "portal.wsgi.application"
USE_I18N = False
TEMPLATES = [
    {
        "BACKEND": "django.template.backends.django.DjangoTemplates",
        # The wheel carries the templates within `portal`; a checkout has them beside it.
        "DIRS": [_checkout / "templates"] if (_checkout / "manage.py").exists() else [],
        "APP_DIRS": True,
        "OPTIONS": {
            "builtins": ["jobs.templatetags.display", "heroicons.templatetags.heroicons"],
            "context_processors": [
                "django.template.context_processors.request",
                "django.contrib.auth.context_processors.auth",
                "django.contrib.messages.context_processors.messages",
                "portal.views.site_context",
            ],
        },
    }
]
BOOTSTRAP5 = {"set_placeholder": False, "server_side_validation": True, "success_css_class": ""}

STATIC_URL = "/static/"
STATIC_ROOT = HOME / "static"
# Found without importing plotly, which would cost every process a lot of memory.
_plotly = find_spec("plotly")
assert _plotly and _plotly.origin
STATICFILES_DIRS = [("plotly", Path(_plotly.origin).parent / "package_data")]
STORAGES = {
    "default": {"BACKEND": "django.core.files.storage.FileSystemStorage"},
    "staticfiles": {"BACKEND": "whitenoise.storage.CompressedStaticFilesStorage"},
}
# `up` collects and compresses the files; `manage.py runserver` serves them from where they are.
WHITENOISE_USE_FINDERS = not read("GPUYARD_STATIC_COLLECTED", options.flag, "no")
STATIC_ROOT.mkdir(exist_ok=True)

# Only the files route stores request bodies on disk, and only for people who are signed in.
FILE_UPLOAD_HANDLERS = ["django.core.files.uploadhandler.MemoryFileUploadHandler"]
FILE_UPLOAD_TEMP_DIR = HOME / "tmp"
DATA_UPLOAD_MAX_NUMBER_FILES = 2

# Security

ALLOWED_HOSTS = ["localhost", "127.0.0.1", "[::1]", *_home.recall("hosts").split()]
if PUBLIC_URL:
    ALLOWED_HOSTS.append(urlsplit(PUBLIC_URL).hostname or "")
    CSRF_TRUSTED_ORIGINS = [PUBLIC_URL]
if PUBLIC_URL.startswith("https:"):
    SESSION_COOKIE_SECURE = CSRF_COOKIE_SECURE = True
    SECURE_PROXY_SSL_HEADER = ("HTTP_X_FORWARDED_PROTO", "https")
# Cookies ignore the port, and a GPU box often serves other Django sites.
SESSION_COOKIE_NAME = "gpuyard_demo_session" if DEMO else "gpuyard_session"
CSRF_COOKIE_NAME = "gpuyard_csrf"
CONTENT_SECURITY_POLICY = {
    "DIRECTIVES": {
        "default-src": ["'self'"],
        "style-src": ["'self'", "'unsafe-inline'"],  # plotly.js styles its charts inline.
        "img-src": ["'self'", "data:", "blob:"],
        "base-uri": ["'none'"],
        "form-action": ["'self'"],
        "frame-ancestors": ["'none'"],
    }
}

LOGIN_URL = LOGOUT_REDIRECT_URL = "sign-in"
LOGIN_REDIRECT_URL = "overview"
AUTHENTICATION_BACKENDS = [
    "axes.backends.AxesStandaloneBackend",
    "django.contrib.auth.backends.ModelBackend",
]
AUTH_PASSWORD_VALIDATORS = [
    {"NAME": f"django.contrib.auth.password_validation.{name}Validator"}
    for name in ("MinimumLength", "CommonPassword", "UserAttributeSimilarity")
]
AXES_FAILURE_LIMIT = 5
AXES_COOLOFF_TIME = 0.25  # Hours.
# Behind a proxy or an ssh tunnel everyone has one address, so it cannot be the address alone.
AXES_LOCKOUT_PARAMETERS = [["username", "ip_address"]]
AXES_RESET_ON_SUCCESS = True
AXES_RESET_COOL_OFF_ON_FAILURE_DURING_LOCKOUT = False
AXES_LOCKOUT_TEMPLATE = "portal/locked_out.html"

# The API

REST_FRAMEWORK = {
    "DEFAULT_AUTHENTICATION_CLASSES": [
        "knox.auth.TokenAuthentication",
        "rest_framework.authentication.SessionAuthentication",
    ],
    "DEFAULT_PERMISSION_CLASSES": ["rest_framework.permissions.IsAuthenticated"],
    "DEFAULT_RENDERER_CLASSES": ["rest_framework.renderers.JSONRenderer"],
    "DEFAULT_FILTER_BACKENDS": ["django_filters.rest_framework.DjangoFilterBackend"],
    "DEFAULT_PAGINATION_CLASS": "jobs.api.paging.Paging",
    "DEFAULT_SCHEMA_CLASS": "drf_spectacular.openapi.AutoSchema",
    "EXCEPTION_HANDLER": "jobs.api.errors.handle_exception",
}
REST_KNOX = {"AUTH_HEADER_PREFIX": "Bearer", "TOKEN_TTL": None}
SPECTACULAR_SETTINGS = {
    "TITLE": "gpuyard",
    "DESCRIPTION": "Send `Authorization: Bearer TOKEN`. Make a token on your account page.",
    "VERSION": "1",
    "SCHEMA_PATH_PREFIX": "/api/v1",
    "SERVE_INCLUDE_SCHEMA": False,
    "SWAGGER_UI_DIST": "SIDECAR",
    "SWAGGER_UI_FAVICON_HREF": "SIDECAR",
    "SWAGGER_UI_SETTINGS": {"deepLinking": True, "validatorUrl": None},
}


def _not_healthz(record: LogRecord) -> bool:
    """A 503 from /healthz is an answer, which `up` asks for until the workers are ready."""
    path = getattr(getattr(record, "request", None), "path", "")
    return (path, getattr(record, "status_code", 0)) != ("/healthz", 503)


LOGGING = {
    "version": 1,
    "disable_existing_loggers": False,
    "formatters": {"plain": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"}},
    "filters": {"not_healthz": {"()": "django.utils.log.CallbackFilter", "callback": _not_healthz}},
    "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": "plain"}},
    "root": {"handlers": ["stderr"], "level": "WARNING"},
    "loggers": {"django": {"level": "ERROR"}, "django.request": {"filters": ["not_healthz"]}},
}
