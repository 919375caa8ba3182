"""The log of a command that keeps running: one line a record, on stderr, in UTC."""

import json
import logging
import time
from collections.abc import Mapping
from enum import StrEnum
from functools import lru_cache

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
    def format(self, record: logging.LogRecord) -> str:
        return f"{_time_of(record)} {record.levelname.lower()} {self._message(record)}"

    def _message(self, record: logging.LogRecord) -> str:
        has_traceback = record.exc_info or record.stack_info
        return inert(super().format(record) if has_traceback else record.getMessage())


class _JsonFormatter(_TextFormatter):
    """If the record's arguments are a mapping, each of them also becomes a key."""

    def format(self, record: logging.LogRecord) -> str:
        entry: dict[str, object] = {
            "time": _time_of(record),
            "level": record.levelname.lower(),
            "message": self._message(record),
        }
        if isinstance(record.args, Mapping):
            entry |= {key: inert(str(value)) for key, value in record.args.items()}
        return json.dumps(entry)


def _time_of(record: logging.LogRecord) -> str:
    return f"{_second(int(record.created))}.{int(record.msecs):03}Z"


@lru_cache(maxsize=1)
def _second(epoch: int) -> str:
    return time.strftime("%Y-%m-%dT%H:%M:%S", time.gmtime(epoch))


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
