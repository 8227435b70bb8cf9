"""Structured logs: one line an event, as JSON or as ``key=value`` text."""

import json
import logging
import re
from datetime import UTC, datetime
from typing import Any

_logger = logging.getLogger("fedtaste")


def log(event: str, level: int = logging.INFO, **fields: Any) -> None:
    _logger.log(level, "%s %s", event, _Fields(fields))


def show_events(log_format: str) -> None:
    """Send events to stderr. Without this call, only warnings appear, as for any library."""
    handler = logging.StreamHandler()
    handler.setFormatter(_Json() if log_format == "json" else _Text())
    _logger.handlers = [handler]
    _logger.propagate = False
    _logger.setLevel(logging.INFO)


class _Fields:
    def __init__(self, values: dict[str, Any]) -> None:
        self.values = values

    def __str__(self) -> str:
        return " ".join(f"{key}={_quoted(value)}" for key, value in self.values.items())


def _quoted(value: Any) -> str:
    """Anything but a plain word is escaped, so that a peer's text cannot forge a line."""
    text = ",".join(map(str, value)) if isinstance(value, list) else str(value)
    return text if re.fullmatch(r"[\w.,:/@+-]+", text) else json.dumps(text)


class _Text(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        return f"{self.formatTime(record, '%Y-%m-%d %H:%M:%S')} {record.getMessage()}"


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        match record.args:
            case (event, _Fields() as fields):
                body = {"event": event, **fields.values}
            case _:
                body = {"event": record.getMessage()}
        time = datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds")
        return json.dumps({"time": time, "level": record.levelname.lower(), **body}, default=str)
