"""Logs go to standard error: plain lines for a terminal, one JSON object a line for anything else."""

import json
import logging
import sys
from datetime import UTC, datetime


def printable(text: str) -> str:
    """Users' text with control characters spelled out, so that it cannot drive a terminal or forge a line."""
    return "".join(letter if letter.isprintable() else repr(letter)[1:-1] for letter in text)


class _Text(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        prefix = f"{record.levelname.lower()}: " if record.levelno >= logging.WARNING else ""
        return prefix + printable(record.message)


class _Json(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "message": record.getMessage(),
            **record.__dict__.get("fields", {}),
        }
        if record.exc_info:
            line["traceback"] = self.formatException(record.exc_info)
        return json.dumps(line, default=str)


class _StandardError(logging.Handler):
    """Looks the stream up for each line, because a progress bar replaces it while it shows."""

    def emit(self, record: logging.LogRecord) -> None:
        print(self.format(record), file=sys.stderr, flush=True)


def start_logging(level: str, *, as_json: bool) -> None:
    handler = _StandardError()
    handler.setFormatter(_Json() if as_json else _Text())
    # Libraries speak only of failures, unless we are debugging.
    logging.basicConfig(level=logging.INFO if level == "debug" else logging.CRITICAL, handlers=[handler], force=True)
    logger = logging.getLogger("stream_outliers")
    logger.setLevel(level.upper())
    # A collector would take each line of a bare traceback for an entry.
    sys.excepthook = lambda *error: logger.critical("a fault in stream-outliers: %r", error[1], exc_info=error)
