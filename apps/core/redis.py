"""The process's connection to Redis."""

from functools import cache
from typing import Any

from django.conf import settings
from redis import Connection, ConnectionError, Redis, RedisError, ResponseError, SSLConnection
from redis.backoff import NoBackoff
from redis.exceptions import ReadOnlyError
from redis.retry import Retry

TIMEOUT_SECONDS = 0.5
PROBE_KEY = "ctxmesh:probe"


class PrimaryConnection(Connection):
    """It takes a replica for a server that is down. So it is dialled again, until its address leads to the primary."""

    def on_connect_check_health(self, check_health: bool = True) -> None:
        super().on_connect_check_health(check_health)
        # A write that even a full Redis takes.
        self.send_command("DEL", PROBE_KEY, check_health=False)  # type: ignore[no-untyped-call]
        self.read_response()

    def read_response(self, *args: Any, **kwargs: Any) -> Any:
        try:
            return super().read_response(*args, **kwargs)
        except ResponseError as error:
            # UNBLOCKED is what a worker that waits for a message is told, at the moment of the demotion.
            if not (isinstance(error, ReadOnlyError) or str(error).startswith("UNBLOCKED")):
                raise
            self.disconnect()  # type: ignore[no-untyped-call]
            raise ConnectionError(f"Redis at {self.host}:{self.port} is a replica.") from None


class PrimarySSLConnection(PrimaryConnection, SSLConnection):
    pass


def connection_class() -> type[PrimaryConnection]:
    return PrimarySSLConnection if settings.REDIS_URL.startswith("rediss:") else PrimaryConnection


@cache
def client() -> Redis:
    """Return the client that all threads share. It gives up quickly, since Redis holds nothing worth a long wait."""
    return Redis.from_url(
        settings.REDIS_URL,
        connection_class=connection_class(),
        socket_connect_timeout=TIMEOUT_SECONDS,
        socket_timeout=TIMEOUT_SECONDS,
        retry=Retry(NoBackoff(), 0),
        max_connections=10_000,  # past this the pool raises, and a worker has hundreds of threads
    )


def takes_writes() -> bool:
    """Tell whether Redis is usable. One that is out of memory still answers PING, but can be sent no message."""
    try:
        return bool(client().set(PROBE_KEY, "", ex=1))
    except RedisError:
        return False
