"""This module handles timestamps and durations, to the microsecond.

It never reads the time of day, because routing must be repeatable.
"""

import re
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from typing import TypeVar

from celpy.celtypes import StringType, TimestampType

from ctxmesh.workflow.cel.limits import ExpressionError

EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
MICROSECOND = timedelta(microseconds=1)
MAX_DURATION = timedelta(days=3_652_500, microseconds=999_999)
"""Ten thousand years, as in protobuf."""
MAX_COMPUTED_DURATION = MICROSECOND * (2**63 // 1000)
"""About 292 years: other CELs do arithmetic in 64 bits of nanoseconds."""
CALENDAR_FIELDS = (
    *("getFullYear", "getMonth", "getDate", "getDayOfMonth", "getDayOfWeek", "getDayOfYear"),
    *("getHours", "getMinutes", "getSeconds", "getMilliseconds"),
)

_NANOSECONDS = {"ns": 1, "us": 10**3, "µs": 10**3, "ms": 10**6, "s": 10**9, "m": 60 * 10**9, "h": 3600 * 10**9}
_AMOUNT = re.compile(r"([0-9]+(?:\.[0-9]*)?|\.[0-9]+)(ns|us|µs|ms|s|m|h)")
_DURATION = re.compile(rf"[-+]?(?:0|(?:{_AMOUNT.pattern})+)")
_RFC_3339 = re.compile(r"\d{4}-\d\d-\d\dT\d\d:\d\d:\d\d(\.\d{1,9})?(Z|[-+]\d\d:\d\d)", re.ASCII)
_ZONE = re.compile(r"[-+\w/:]{1,64}", re.ASCII)

Moment = TypeVar("Moment", datetime, timedelta)


def timestamp(text: str) -> datetime:
    if not _RFC_3339.fullmatch(text):
        raise ExpressionError(f"{text[:60]!r} is not a timestamp such as '2030-01-31T09:00:00Z'")
    return datetime.fromisoformat(text).astimezone(UTC)


def duration(text: str) -> timedelta:
    if len(text) > 100 or not _DURATION.fullmatch(text):
        raise ExpressionError(f"{text[:60]!r} is not a duration such as '1h30m' or '2.5s'")
    total = int(sum(Decimal(amount) * _NANOSECONDS[unit] for amount, unit in _AMOUNT.findall(text))) // 1000
    if total > MAX_DURATION // MICROSECOND:
        raise ExpressionError(f"{text[:60]!r} is out of range for a duration, which is at most 10,000 years")
    return MICROSECOND * (-total if text.startswith("-") else total)


def add(left: timedelta, right: timedelta) -> timedelta:
    return _computed(left + right)


def subtract(left: Moment, right: Moment) -> timedelta:
    return _computed(left - right)


def _computed(span: timedelta) -> timedelta:
    if abs(span) > MAX_COMPUTED_DURATION:
        raise ExpressionError("the result is out of range for a computed duration, which is at most 292 years")
    return span


def timestamp_text(moment: datetime) -> str:
    return moment.replace(tzinfo=None).isoformat(timespec="microseconds").rstrip("0").rstrip(".") + "Z"


def duration_text(span: timedelta) -> str:
    return f"{Decimal(span // MICROSECOND).scaleb(-6).normalize():f}s"


def calendar_field(name: str, moment: datetime, zone: str = "UTC") -> int:
    try:
        if _ZONE.fullmatch(zone):
            return int(getattr(TimestampType(moment), name)(StringType(zone)))
    except (ValueError, OSError):
        pass
    raise ExpressionError(f"{zone[:60]!r} is not a time zone such as 'Europe/Paris' or '+02:00'")
