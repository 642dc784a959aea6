"""Reading a moment as people type it."""

import re
from datetime import UTC, datetime, timedelta
from typing import Literal

_UNITS = {"s": "seconds", "m": "minutes", "h": "hours", "d": "days", "w": "weeks"}


def parse(text: str, durations: Literal["ago", "from now"]) -> datetime | None:
    """Return the moment of a duration such as `12h`, or of a date or time in ISO 8601, which is in UTC by default.

    Return None for any other text.
    """
    try:
        if duration := re.fullmatch("([0-9]+)([smhdw])", text):
            span = timedelta(**{_UNITS[duration[2]]: int(duration[1])})
            return datetime.now(UTC) + (-span if durations == "ago" else span)
        moment = datetime.fromisoformat(text)
        return moment.replace(tzinfo=moment.tzinfo or UTC).astimezone(UTC)
    except (ValueError, OverflowError):
        return None
