"""A psycopg connection that reaches only a writable server, and never waits for it without a deadline."""

import select
import threading
import time
from collections.abc import Generator
from contextlib import suppress
from dataclasses import dataclass, field
from typing import Any, Self

import psycopg
from django.conf import settings
from psycopg import errors
from psycopg.conninfo import conninfo_attempts

LOCK_SECONDS = 5
STATEMENT_SECONDS = 60
SILENCE_SECONDS = 2.5
"""How long a server may go without a sign of life. Working on a slow statement is one."""
PROBE_SECONDS = 0.5

# A plan is prepared once, perhaps while its table is empty, and must still be right when it is not.
_PLANNING = {"plan_cache_mode": "force_generic_plan", "enable_seqscan": "off", "jit": "off"}
# The server finds out within half a minute that our machine has died.
_KEEPALIVES = {"tcp_keepalives_idle": "10", "tcp_keepalives_interval": "5", "tcp_keepalives_count": "3"}

_IS_READ_ONLY = "current_setting('transaction_read_only')::bool"
_WORKING = """
    SELECT pid FROM pg_stat_activity
    WHERE usename = session_user AND datname = current_database() AND state NOT LIKE 'idle%%'
    AND wait_event_type IS DISTINCT FROM 'Client' AND query_start < now() - make_interval(secs => %s)
"""


@dataclass
class Server:
    """What the connections of this process have learned about the database. Times are `time.monotonic()`."""

    answered_at: float = -float("inf")
    lost_at: float = -float("inf")
    """When it last went silent or turned read-only. No connection from before then is used again."""
    address: dict[str, Any] = field(default_factory=dict)
    """Of the URL's hosts, the one that took the last connection. It is tried first."""
    refusal: str = ""
    """Why the last attempt to connect failed, if it did."""


server = Server()


class Connection(psycopg.Connection[Any]):
    backend_pid: int | None = None
    """None behind a pooler, where each transaction may run in another session."""
    _opened_at = float("inf")
    _heard_at = 0.0

    @classmethod
    def connect(cls, conninfo: str = "", **params: Any) -> Self:
        """Connect to the first of the hosts that accepts writes.

        Each is asked. libpq's `target_session_attrs` goes by the greeting, which PgBouncer repeats after a promotion.
        """
        failures = []
        try:
            where: dict[str, Any] = {name: params.pop(name) for name in ("host", "hostaddr", "port") if name in params}
            for address in sorted(conninfo_attempts(where), key=lambda each: each != server.address):
                try:
                    connection = super().connect(conninfo, **{**params, **address})
                    connection._set_up()
                except psycopg.Error as error:
                    failures.append(str(error).strip())
                else:
                    server.address, server.refusal = address, ""
                    return connection
            raise psycopg.OperationalError("\n".join(failures))
        except psycopg.Error as error:
            server.refusal = str(error)
            raise

    @property
    def is_reusable(self) -> bool:
        """Tell whether it is alive, with no round trip: an idle connection is sent data only when it is closed."""
        if self.closed or self._opened_at < server.lost_at:
            return False
        poll = select.poll()
        poll.register(self.fileno(), select.POLLIN)
        return not poll.poll(0)

    def begin_with_settings(self) -> None:
        """Start a transaction that brings its settings along, in the one round trip that BEGIN takes anyway."""
        self.execute(f"BEGIN; {_set('LOCAL')}")

    def require_writable(self) -> None:
        if self.execute(f"SELECT {_IS_READ_ONLY}").fetchone() == (True,):
            raise self._abandon("is read-only")

    def wait(self, gen: Generator[Any, Any, Any], *args: Any, **kwargs: Any) -> Any:
        """Put a deadline on an exchange with the server. psycopg passes every one through here."""
        try:
            return super().wait(self._watched(gen) if settings.DATABASE_DEADLINES else gen, *args, **kwargs)
        except errors.ReadOnlySqlTransaction as error:
            raise self._abandon("is read-only") from error
        except errors.IdleInTransactionSessionTimeout as error:
            raise psycopg.OperationalError(str(error)) from error
        except _Overdue as overdue:
            raise self._abandon(str(overdue)) from None

    def _set_up(self) -> None:
        autocommit, self.autocommit = self.autocommit, True
        [(pid, is_read_only)] = self.execute(f"SELECT pg_backend_pid(), {_IS_READ_ONLY}")
        if is_read_only:
            raise self._abandon("is read-only")
        # A pooler greets with a pid of its own making, and does not say its mode. So nothing is left in its sessions.
        if pid == self.info.backend_pid:
            self.backend_pid = pid
            self.execute(_set("SESSION"))
        else:
            self.prepare_threshold = None
        self.autocommit = autocommit
        self._opened_at = server.answered_at = time.monotonic()

    def _watched(self, exchange: Generator[Any, Any, Any]) -> Generator[Any, Any, Any]:
        """Raise `_Overdue` if the server is silent. Meanwhile psycopg resumes this ten times a second."""
        began = self._heard_at = time.monotonic()
        try:
            wanted = next(exchange)
            while True:
                ready = yield wanted
                now = time.monotonic()
                if ready:
                    self._heard_at = now
                elif now - began > STATEMENT_SECONDS + SILENCE_SECONDS:  # such as a commit that no standby confirms
                    raise _Overdue(f"did not finish a statement in {STATEMENT_SECONDS} s")
                elif now - self._heard_at > SILENCE_SECONDS:
                    raise _Overdue(f"was silent for {SILENCE_SECONDS} s")
                elif now - self._heard_at > PROBE_SECONDS and self._opened_at < now:
                    self._heard_at = max(self._heard_at, _probe.last_saw_working(self))
                wanted = exchange.send(ready)
        except StopIteration as done:
            if self._opened_at < began:
                server.answered_at = self._heard_at
            return done.value

    def _abandon(self, why: str) -> psycopg.OperationalError:
        """Close this connection. If it had been in use, its siblings are no better."""
        error = psycopg.OperationalError(f"the server at {self.info.host}:{self.info.port} {why}")
        if self._opened_at < (now := time.monotonic()):
            server.lost_at = now
        self.close()
        return error


class _Overdue(Exception):
    """Its message completes "The server …"."""


class _Probe:
    """This tells a slow statement from a dead connection, by asking over a new one which sessions are at work."""

    def __init__(self) -> None:
        self._running = threading.Lock()
        self._seen: tuple[float, set[int]] = (-float("inf"), set())

    def last_saw_working(self, connection: Connection) -> float:
        """Return when the connection's session was last seen at work, and start another look. It never blocks."""
        if self._running.acquire(blocking=False):
            params = {**connection.info.get_parameters(), "password": connection.info.password}
            threading.Thread(target=self._look, args=(params,), name="database probe", daemon=True).start()
        at, pids = self._seen
        is_working = connection.backend_pid in pids if connection.backend_pid else bool(pids)
        return at if is_working else -float("inf")

    def _look(self, params: dict[str, Any]) -> None:
        try:
            # psycopg's own `connect`: this connection needs no set-up, and its failure says nothing about the others.
            with suppress(psycopg.Error), super(Connection, Connection).connect(autocommit=True, **params) as probe:
                rows = probe.execute(_WORKING, [PROBE_SECONDS / 2], prepare=False).fetchall()
                self._seen = (time.monotonic(), {pid for (pid,) in rows})
            time.sleep(PROBE_SECONDS / 2)
        finally:
            self._running.release()


_probe = _Probe()


def _set(scope: str) -> str:
    """Return the statements that give a session or a transaction our settings."""
    deadlines = {
        "lock_timeout": LOCK_SECONDS,
        "statement_timeout": STATEMENT_SECONDS,
        # These two free the locks of a process that is frozen, or cut off, inside a transaction.
        "idle_in_transaction_session_timeout": settings.DATABASE_IDLE_TRANSACTION_SECONDS,
        "tcp_user_timeout": settings.DATABASE_IDLE_TRANSACTION_SECONDS,
    }
    if settings.DATABASE_DEADLINES:
        values = {**_PLANNING, **{name: f"{round(seconds * 1000)}" for name, seconds in deadlines.items()}}
    else:
        values = dict.fromkeys(deadlines, "0")
    return "; ".join(f"SET {scope} {name} = {value}" for name, value in (values | _KEEPALIVES).items())
