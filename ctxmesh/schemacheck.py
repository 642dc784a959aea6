"""The JSON Schema validator, as a function and as a process of its own. `schemas` decides which is called.

The process reads three lines (a time limit, a schema and a value) and writes one. Past a limit it dies, which is the
only way to stop the validator. It imports nothing of ctxmesh, so that it starts quickly.
"""

import json
import os
import re
import resource
import signal
import sys
from contextlib import suppress
from functools import lru_cache
from itertools import islice
from typing import Any, NoReturn

import jsonschema_rs

MAX_FAULTS = 20
MAX_MEMORY = 512 * 1024 * 1024
_FULLY_REPORTED_BYTES = 64 * 1024
_SURROGATE = re.compile("[\ud800-\udfff]")

Finding = tuple[list[str | int], str]
"""A path and a message."""


def check(schema: bytes, value: bytes) -> tuple[Finding | None, list[Finding]]:
    """What is wrong with the schema or, if nothing is, with the value."""
    try:
        validator = _validator(schema)
    except jsonschema_rs.ValidationError as error:
        return _finding(error), []
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        return ([], str(getattr(error, "message", error))[:300]), []
    instance = _parse(value)
    if validator.is_valid(instance):
        return None, []
    try:
        if len(value) > _FULLY_REPORTED_BYTES:  # the library makes all of its errors before it yields one
            validator.validate(instance)
        errors = list(islice(validator.iter_errors(instance), MAX_FAULTS))
    except jsonschema_rs.ValidationError as first:
        errors = [first]
    return None, list(map(_finding, errors))


def _finding(error: jsonschema_rs.ValidationError) -> Finding:
    """The library's message quotes a `pattern`, and all of the schema under a `not`. This one names them instead."""
    kinds = jsonschema_rs.ValidationErrorKind
    match error.kind:
        case kinds.Pattern():
            message = "the value does not have the form that its schema's `pattern` asks for"
        case kinds.Not():
            message = "the value fits what its schema rules out with `not`"
        case kinds.PropertyNames(error=cause):
            message = f"the key {str(cause.instance)[:100]!r} is not allowed: {_finding(cause)[1]}"
        case _:
            message = error.message
    return error.instance_path, message[:300]


@lru_cache(maxsize=256)
def _validator(schema: bytes) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(_parse(schema), retriever=_refuse_to_fetch, mask="the value")


def _parse(text: bytes) -> Any:
    """The library cannot read a lone surrogate, so it is shown a replacement character."""
    value = json.loads(text)
    return json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False))) if b"\\ud" in text else value


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError("a $ref may only point within its own schema")


def _serve() -> None:
    resource.setrlimit(resource.RLIMIT_CORE, (0, 0))
    with suppress(ValueError):  # macOS has no such limit, and there the clock bounds the memory
        resource.setrlimit(resource.RLIMIT_AS, (MAX_MEMORY, MAX_MEMORY))
    lines = iter(sys.stdin.buffer)
    for seconds, schema, value in zip(lines, lines, lines, strict=False):
        signal.setitimer(signal.ITIMER_PROF, float(seconds))
        try:
            print(json.dumps(check(schema, value)), flush=True)
        except MemoryError:
            os.abort()
        left, _ = signal.setitimer(signal.ITIMER_PROF, 0)
        if float(seconds) - left > 0.02:  # slow to build may be large, and would count against the next value
            _validator.cache_clear()


if __name__ == "__main__":
    _serve()
