"""All that this app plugs into the engine. The model, MCP, A2A and tracing libraries load only when they are used."""

from importlib import import_module

from django.conf import settings

from apps.a2a.client import releasing
from apps.a2a.models import ServedTask
from apps.agents import drafts, drivers
from apps.agents.executor import AgentExecutor
from apps.agents.http import HttpDriver
from apps.mesh import deliveries
from apps.runs.engine import executors, observers
from apps.runs.worker import chores, retention, sweeper
from apps.telemetry import counts

executors.register(drafts.EXECUTOR, AgentExecutor())
executors.register(deliveries.EXECUTOR, deliveries.DeliveryExecutor())

drivers.register("http", HttpDriver())
drivers.register("hosted", drivers.Deferred("apps.agents.hosted.driver.HostedDriver"))
drivers.register("a2a", drivers.Deferred("apps.a2a.client.driver.A2ADriver"))

chores.register(sweeper.send_due_runs, seconds=0.4)
chores.register(sweeper.expire_overdue_runs, seconds=0.5)
chores.register(sweeper.unpark_runs, seconds=2)
chores.register(releasing.release_remote_tasks, seconds=1)
chores.register(retention.prune_old_runs, seconds=600)

retention.register(lambda streams: ServedTask.objects.filter(stream_id__in=streams).delete())

observers.of_commits.append(counts.count)
if settings.TRACING:
    observers.of_roots.append(import_module("apps.telemetry.sampling").decide)
