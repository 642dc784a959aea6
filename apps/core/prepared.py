"""SQL that runs at every request or step, and is worth planning only once."""

from collections.abc import Mapping, Sequence
from typing import Any

import psycopg
from django.db import connection


def execute(sql: str, params: Sequence[Any] | Mapping[str, Any] = ()) -> psycopg.Cursor[tuple[Any, ...]]:
    """Run a prepared statement on Django's connection, in its transaction. Behind a pooler it is planned each time.

    Rows come in binary, which psycopg reads in C. Django would read each timestamp of a row of text in Python.
    """
    connection.ensure_connection()
    with connection.wrap_database_errors:
        return psycopg.Cursor(connection.connection).execute(sql, params, prepare=True, binary=True)
