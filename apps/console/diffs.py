"""This module lays out the difference between two documents for a page."""

from ctxmesh import differences, jsontext
from ctxmesh.jsontext import Json

MAX_COMPARED_BYTES = 512 * 1024
"""The largest pair of documents that a page compares. A diff can take time in the square of their size."""

_LINE_CLASSES = {"+": "added", "-": "removed", "@": "subtle"}


def lines(before: Json, after: Json) -> list[tuple[str, str]] | None:
    """Return each line of the diff with its class, or None if the documents are too large to compare."""
    if len(jsontext.dumps([before, after])) > MAX_COMPARED_BYTES:
        return None
    return [(_LINE_CLASSES.get(line[0], ""), line) for line in differences.unified(before, after, "", "")[2:]]
