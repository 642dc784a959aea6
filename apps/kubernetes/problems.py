"""A problem is what keeps one resource from being in sync. It is reported on that resource, and stops nothing else."""

from dataclasses import dataclass
from typing import Literal

Key = tuple[str, str]
"""A resource's kind and name."""


@dataclass(frozen=True)
class Problem:
    reason: Literal["Malformed", "NameConflict", "NamespaceMissing", "Orphaned", "Refused", "Unreadable"]
    message: str
