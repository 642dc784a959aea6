"""kombu's Redis broker, as Celery is to use it here."""

from typing import Any

from kombu.transport import redis as kombu_redis
from kombu.utils.json import dumps, loads

from apps.core import redis
from apps.runs.dispatch import publisher

MAX_MESSAGES_AT_ONCE = 16
"""It is small, so that a burst is still spread over the fleet."""

_POP_MANY = """
local oldest = redis.call('LRANGE', KEYS[1], -ARGV[1], -1)
redis.call('LTRIM', KEYS[1], 0, -ARGV[1] - 1)
return oldest
"""


class Transport(kombu_redis.Transport):
    class Channel(kombu_redis.Channel):
        # These connections leave a server that has been demoted.
        connection_class = redis.PrimaryConnection
        connection_class_ssl = redis.PrimarySSLConnection

        def _brpop_read(self, **options: Any) -> bool:
            """Take the message that has come, and some that queue behind it. kombu would ask for each in turn."""
            super()._brpop_read(**options)  # type: ignore[misc]
            for queue in self.active_queues:
                if room := min(MAX_MESSAGES_AT_ONCE, self.qos.can_consume_max_estimate() or 0):
                    for text in reversed(self.client.eval(_POP_MANY, 1, queue, room)):
                        self.connection._deliver(loads(text), queue)
            return True

        def _put(self, queue: str, message: dict[str, Any], **_: Any) -> None:
            """Leave the message to the publisher, so that a task does not wait for Redis to send its next link."""
            publisher.push(publisher.BrokerMessage(queue, dumps(message)))
