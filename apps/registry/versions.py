"""Making what sense this version can of a spec that a newer one has stored."""

from copy import deepcopy

from pydantic import ValidationError

from ctxmesh.jsontext import Json
from ctxmesh.resources.kinds import Kind
from ctxmesh.shapes import Shape


def known_part(kind: Kind, stored: Json) -> Shape | None:
    """Parse a stored spec without the fields that this version cannot read. Return None if it needs one of those.

    That is enough to judge the resources around it. It is never enough to run it: use `Kind.read` for that.
    """
    remaining = stored
    while True:
        try:
            return kind.spec.model_validate(remaining)
        except ValidationError as error:
            remaining = deepcopy(remaining)
            dropped = [_drop(remaining, each["loc"]) for each in error.errors() if each["type"] != "missing"]
            if not any(dropped):
                return None


def _drop(value: Json, path: tuple[int | str, ...]) -> bool:
    """Delete the innermost field on the path, and tell whether there was one."""
    if not path:
        return False
    key, rest = path[0], path[1:]
    if isinstance(value, list):
        return isinstance(key, int) and key < len(value) and _drop(value[key], rest)
    if not (isinstance(value, dict) and key in value):
        return False
    if not _drop(value[key], rest):
        del value[key]
    return True
