"""How the services log. Imports no Django, since gunicorn's master and beat use it too."""

import json
import logging
from datetime import UTC, datetime
from typing import Any

FORMATTERS = {
    "text": {"format": "%(asctime)s %(levelname)s %(name)s: %(message)s"},
    "json": {"()": "portal.logs.JsonFormatter"},
}
LEVELS = ("info", "warning", "error")
_BUILT_IN = {*vars(logging.makeLogRecord({})), "message", "asctime"}


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, Any] = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "pid": record.process,
            "message": record.getMessage(),
        }
        for name, value in vars(record).items():
            # Libraries also attach whole objects, which could hold anything.
            if name not in _BUILT_IN and isinstance(value, str | int | float):
                entry.setdefault(name, value)
        if hasattr(request := getattr(record, "request", None), "path"):
            entry |= {name: getattr(request, name) for name in ("method", "path")}
        if record.exc_info:
            entry["exception"] = self.formatException(record.exc_info)
        return json.dumps(entry)


class NotHealthz(logging.Filter):
    """A 503 from /healthz is an answer, which `up` asks for until the workers are ready."""

    def filter(self, record: logging.LogRecord) -> bool:
        path = getattr(getattr(record, "request", None), "path", "")
        return (path, getattr(record, "status_code", 0)) != ("/healthz", 503)


def configuration(style: str, level: str) -> dict[str, Any]:
    """For `dictConfig`. The level is that of gpuyard's own messages."""
    return {
        "version": 1,
        "disable_existing_loggers": False,
        "formatters": {style: FORMATTERS[style]},
        "filters": {"not_healthz": {"()": "portal.logs.NotHealthz"}},
        "handlers": {"stderr": {"class": "logging.StreamHandler", "formatter": style}},
        "root": {"handlers": ["stderr"], "level": "WARNING"},
        "loggers": {
            **{app: {"level": level.upper()} for app in ("portal", "jobs", "devices")},
            "django": {"level": "ERROR"},
            "django.request": {"filters": ["not_healthz"]},
            "gunicorn.error": {"level": "INFO", "propagate": True},
            # Its lines would hold the links that set passwords.
            "gunicorn.access": {"level": "WARNING"},
            # Its warnings are of malformed requests, with which anyone could fill the log.
            "uvicorn": {"level": "ERROR"},
        },
    }
