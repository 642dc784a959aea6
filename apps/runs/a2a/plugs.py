"""The A2A driver and its housekeeping. The SDK is loaded when a call first needs it."""

from apps.runs.a2a import releasing
from apps.runs.a2a.models import ServedTask
from apps.runs.agents import drivers
from apps.runs.worker import chores, retention

drivers.register("a2a", drivers.Deferred("apps.runs.a2a.driver.A2ADriver"))

chores.register(releasing.release_remote_tasks, seconds=0.5)
retention.register(lambda streams: ServedTask.objects.filter(stream_id__in=streams).delete())
