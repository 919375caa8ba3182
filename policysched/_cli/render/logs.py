"""The log of a command that keeps running: one line a record, on stderr, in UTC."""

import json
import logging
import time
from collections.abc import Mapping
from enum import StrEnum

from policysched._escaping import inert


class LogFormat(StrEnum):
    TEXT = "text"
    JSON = "json"


class LogLevel(StrEnum):
    DEBUG = "debug"
    INFO = "info"
    WARNING = "warning"
    ERROR = "error"


class _TextFormatter(logging.Formatter):
    converter = staticmethod(time.gmtime)
    default_time_format = "%Y-%m-%dT%H:%M:%S"
    default_msec_format = "%s.%03dZ"

    def format(self, record: logging.LogRecord) -> str:
        message = inert(super().format(record))
        return f"{self.formatTime(record)} {record.levelname.lower()} {message}"


class _JsonFormatter(_TextFormatter):
    """If the record's arguments are a mapping, each of them also becomes a key."""

    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "time": self.formatTime(record),
            "level": record.levelname.lower(),
            "message": inert(logging.Formatter.format(self, record)),
        }
        if isinstance(record.args, Mapping):
            entry |= {key: inert(str(value)) for key, value in record.args.items()}
        return json.dumps(entry)


def log_to_stderr(form: LogFormat, level: LogLevel) -> None:
    # A line is logged for each bind, and none names its process.
    logging.logProcesses = logging.logMultiprocessing = False
    handler = logging.StreamHandler()
    handler.setFormatter(_JsonFormatter() if form is LogFormat.JSON else _TextFormatter())
    ours = logging.getLevelNamesMapping()[level.upper()]
    # Libraries stay quiet at any level: what they log in detail can include credentials.
    logging.basicConfig(level=max(ours, logging.WARNING), handlers=[handler])
    logging.getLogger("policysched").setLevel(ours)
    logging.captureWarnings(True)
