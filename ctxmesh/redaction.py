"""This module takes a credential out of what a server says back. A refusal often quotes the key that it refuses."""

from ctxmesh.jsontext import Json

MAX_QUOTE_LENGTH = 500
"""How much of a server's own words an error message repeats."""
MIN_DISTINCT_LENGTH = 12
"""A shorter credential, such as `test`, may stand in a text by chance."""


def without(credential: str, value: Json) -> Json:
    """Return the value with `…` wherever the credential was. Parse JSON first, or its escapes could hide it."""
    match value:
        case str() if credential:
            return value.replace(credential, "…")
        case list():
            return [without(credential, each) for each in value]
        case dict():
            return {without(credential, key): without(credential, each) for key, each in value.items()}
    return value
