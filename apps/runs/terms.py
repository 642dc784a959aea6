"""The terms by which a root run can be looked up: its labels, its team, and the run that it is a fork of.

They are rows of their own, written once as the root is created. An index on the runs' table would be written again at
every step.
"""

import hashlib
from collections.abc import Mapping
from typing import Any
from uuid import UUID


def label(key: str, value: str) -> UUID:
    return _digest(f"label:{key}={value}")


def label_value(value: str) -> UUID:
    """Return the term for any label that has this value."""
    return _digest(f"value:{value}")


def team(name: str) -> UUID:
    return _digest(f"team:{name}")


def fork_of(run_id: UUID | str) -> UUID:
    return _digest(f"fork:{run_id}")


def of_root(context: Mapping[str, Any]) -> set[UUID]:
    labels = context.get("labels", {})
    terms = {*(label(key, value) for key, value in labels.items()), *map(label_value, labels.values())}
    if member := context.get("speaker") or context.get("member"):
        terms.add(team(member["team"]))
    if source := context.get("forked_from"):
        terms.add(fork_of(source))
    return terms


def _digest(text: str) -> UUID:
    return UUID(bytes=hashlib.sha256(text.encode(errors="surrogatepass")).digest()[:16])
