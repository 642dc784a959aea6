"""Checking values against users' JSON Schemas. A schema can reach no file and no URL."""

import json
import re
from functools import lru_cache
from itertools import islice
from typing import NoReturn

import jsonschema_rs

from ctxmesh import jsontext
from ctxmesh.errors import Fault, Path
from ctxmesh.jsontext import Json

MOST_FAULTS = 20
_SURROGATE = re.compile("[\ud800-\udfff]")


def schema_faults(schema: Json, at: Path = ()) -> list[Fault]:
    """Why `schema` is not a usable JSON Schema, if it is not."""
    try:
        _validator(jsontext.dumps(schema))
    except (ValueError, jsonschema_rs.ReferencingError) as error:
        path = (*at, *getattr(error, "instance_path", ()))
        return [Fault(path, f"is not a valid JSON Schema: {getattr(error, 'message', error)}")]
    return []


def mismatches(schema: Json, value: Json, at: Path = ()) -> list[Fault]:
    """Where `value` does not fit `schema`. The messages leave out the value, which may be large or private."""
    validator = _validator(jsontext.dumps(schema))
    try:
        if validator.is_valid(value):
            return []
    except ValueError:
        pass  # a lone surrogate, which is replaced below
    errors = islice(validator.iter_errors(_well_formed(value)), MOST_FAULTS)
    return [Fault((*at, *error.instance_path), error.message[:300]) for error in errors]


@lru_cache(maxsize=1024)
def _validator(schema: bytes) -> jsonschema_rs.Validator:
    return jsonschema_rs.validator_for(_well_formed(json.loads(schema)), retriever=_refuse_to_fetch, mask="the value")


def _well_formed(value: Json) -> Json:
    return json.loads(_SURROGATE.sub("\ufffd", json.dumps(value, ensure_ascii=False)))


def _refuse_to_fetch(uri: str) -> NoReturn:
    raise ValueError("a $ref may only point within its own schema")
