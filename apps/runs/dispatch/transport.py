"""kombu's Redis broker, as Celery is to use it here."""

from typing import Any

from kombu.transport import redis as kombu_redis
from kombu.utils.json import dumps

from apps.core import redis
from apps.runs.dispatch import publisher


class Transport(kombu_redis.Transport):
    class Channel(kombu_redis.Channel):
        # These connections leave a server that has been demoted.
        connection_class = redis.PrimaryConnection
        connection_class_ssl = redis.PrimarySSLConnection

        def _put(self, queue: str, message: dict[str, Any], **_: Any) -> None:
            """Leave the message to the publisher, so that a task does not wait for Redis to send its next link."""
            publisher.push(publisher.BrokerMessage(queue, dumps(message)))
