"""The backend itself, under the names that Django looks for."""

import time
from collections.abc import Iterator
from contextlib import closing, contextmanager
from typing import Any, cast

import psycopg
from django.db import DEFAULT_DB_ALIAS, connections
from django.db.backends.postgresql import base
from psycopg_pool import PoolTimeout

from apps.core.postgres.connection import SILENCE_SECONDS, Connection, server

POOL_WAIT_SECONDS = 10


class DatabaseWrapper(base.DatabaseWrapper):
    connection: Connection
    waiting_since: float | None = None
    """When the request that this thread serves began to wait. It gives up once the server has been silent that long."""

    def get_new_connection(self, conn_params: dict[str, Any]) -> Connection:
        if not (pool := self.pool):
            return Connection.connect(**conn_params)
        pool.connection_class = Connection
        pool.open()
        if self.waiting_since is None:
            deadline = time.monotonic() + POOL_WAIT_SECONDS
        else:
            deadline = max(self.waiting_since, server.answered_at) + SILENCE_SECONDS
        # Not the pool's own `check`, which sleeps for longer and longer between one dead connection and the next.
        while True:
            try:
                connection = cast(Connection, pool.getconn(max(0.001, deadline - time.monotonic())))
            except PoolTimeout:
                raise psycopg.OperationalError(server.refusal or "no connection became free in time") from None
            if connection.is_reusable:
                return connection
            connection.close()
            pool.putconn(connection)

    def connect_outside_pool(self) -> Connection:
        with self.wrap_database_errors:
            return Connection.connect(**self.get_connection_params(), autocommit=True)

    def require_writable(self) -> None:
        self.ensure_connection()
        with self.wrap_database_errors:
            self.connection.require_writable()

    def _start_transaction_under_autocommit(self) -> None:
        """Django calls this to enter an outermost `atomic`."""
        with self.wrap_database_errors:
            if self.connection.backend_pid:
                self.connection.autocommit = False
            else:
                self.connection.begin_with_settings()


def current() -> DatabaseWrapper:
    """Return this thread's `django.db.connection`, with its real type."""
    return cast(DatabaseWrapper, connections[DEFAULT_DB_ALIAS])


@contextmanager
def waiting_since(moment: float) -> Iterator[None]:
    """Have the block give up on a connection once the server has been silent for a while after that moment."""
    current().waiting_since = moment
    try:
        yield
    finally:
        current().waiting_since = None


@contextmanager
def exclusive(name: str) -> Iterator[None]:
    """Take turns with every process at a job that spans many transactions, however long the others take.

    The lock is held by a transaction on a connection of its own, since behind a pooler a session is not ours. It ends
    with this process, however that ends.
    """
    database = current()
    with closing(database.connect_outside_pool()) as holder:
        with database.wrap_database_errors:
            holder.begin_with_settings()
            holder.execute("SET LOCAL idle_in_transaction_session_timeout = 0")
            while holder.execute("SELECT pg_try_advisory_xact_lock(hashtext(%s))", [name]).fetchone() != (True,):
                time.sleep(0.1)
        yield
