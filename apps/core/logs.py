"""Log lines that name their run and its trace. The settings load this module, so it imports no model."""

import json
import logging
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from datetime import UTC, datetime

from ctxmesh.engine.runs import RunProperties

_run: ContextVar[RunProperties | None] = ContextVar("run", default=None)


@contextmanager
def about(run: RunProperties) -> Iterator[None]:
    """Whatever is logged within the block, by any library, is about this run."""
    token = _run.set(run)
    try:
        yield
    finally:
        _run.reset(token)


class JsonFormatter(logging.Formatter):
    def format(self, record: logging.LogRecord) -> str:
        line = {
            "time": datetime.fromtimestamp(record.created, UTC).isoformat(timespec="milliseconds"),
            "level": record.levelname.lower(),
            "logger": record.name,
            "message": record.getMessage(),
            **_ids(record),
        }
        if record.exc_info:
            line["exception"] = self.formatException(record.exc_info)
        return json.dumps(line)


class TextFormatter(logging.Formatter):
    def formatMessage(self, record: logging.LogRecord) -> str:
        message = record.message if record.message.isprintable() else repr(record.message)
        ids = (f"{key}={value}" for key, value in _ids(record).items())
        return " ".join([self.formatTime(record), record.levelname, record.name, message, *ids])


def _ids(record: logging.LogRecord) -> dict[str, str]:
    if (run := getattr(record, "run", None) or _run.get()) is None:
        return {}
    return {
        "namespace": run.namespace,
        "run_id": str(run.id),
        "root_run_id": str(run.root_id),
        "trace_id": run.trace_id,
        "span_id": run.span_id,
    }
