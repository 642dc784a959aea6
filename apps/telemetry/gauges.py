"""How things stand, read from PostgreSQL at each scrape. No query reads a run that has ended and been exported."""

from collections.abc import Iterator, Sequence
from datetime import datetime

from django.db.models import Count, Min, Sum
from django.db.models.functions import Now
from django.utils import timezone
from prometheus_client.core import GaugeMetricFamily, Metric

from apps.core import redis
from apps.mesh.models import DeadLetter
from apps.runs.models import Run, Worker
from apps.webhooks.models import WebhookDelivery
from ctxmesh.failures import FINAL, Status


def backlog(namespaces: Sequence[str]) -> list[tuple[str, int, datetime]]:
    """Return each namespace in which runs wait for nothing but a worker, with their number and since when."""
    due = Run.objects.filter(namespace__in=namespaces, due_at__lte=Now()).values_list("namespace")
    return list(due.annotate(count=Count("*"), oldest=Min("due_at")).order_by("oldest"))


def of_namespaces(namespaces: Sequence[str]) -> Iterator[Metric]:
    """Yield the namespaces' gauges. An idle one gets zeros: to an autoscaler, an absent series is an error."""
    runs = Run.objects.filter(namespace__in=namespaces)
    now = timezone.now()
    queues = {
        namespace: (count, max(0, (now - oldest).total_seconds())) for namespace, count, oldest in backlog(namespaces)
    }
    depth = _gauge("ctxmesh_queue_depth", "Runs that wait for nothing but a worker.")
    age = _gauge("ctxmesh_queue_oldest_seconds", "How long the oldest of those has waited.")
    for namespace in namespaces:
        count, seconds = queues.get(namespace, (0, 0))
        depth.add_metric([namespace], count)
        age.add_metric([namespace], seconds)
    yield from (depth, age)

    rows = runs.filter(finished_at=None).values_list("namespace", "status").annotate(count=Count("*"))
    counts = {(namespace, status): count for namespace, status, count in rows}
    unfinished = _gauge("ctxmesh_runs", "Runs that have not ended.", "status")
    for series in ((namespace, status) for namespace in namespaces for status in Status if status not in FINAL):
        unfinished.add_metric(series, counts.get(series, 0))
    yield unfinished

    dead = _gauge("ctxmesh_dead_letters", "Messages in a registry's dead-letter queue.", "registry")
    letters = DeadLetter.objects.filter(namespace__in=namespaces).values_list("namespace", "registry")
    for namespace, registry, count in letters.annotate(count=Count("*")):
        dead.add_metric([namespace, registry], count)
    yield dead

    late = _gauge("ctxmesh_webhook_oldest_seconds", "The age of a registry's oldest undelivered webhook.", "registry")
    pending = WebhookDelivery.objects.filter(namespace__in=namespaces, due_at__isnull=False)
    for namespace, registry, oldest in pending.values_list("namespace", "registry").annotate(oldest=Min("created_at")):
        late.add_metric([namespace, registry], max(0, (now - oldest).total_seconds()))
    yield late


def of_fleet() -> Iterator[Metric]:
    fleet = Worker.objects.filter(lease_ends_at__gt=Now(), slots__gt=0).aggregate(
        workers=Count("*"), slots=Sum("slots", default=0)
    )
    yield GaugeMetricFamily("ctxmesh_workers", "Workers that are taking work.", fleet["workers"])
    yield GaugeMetricFamily("ctxmesh_worker_slots", "How many calls they can make at once.", fleet["slots"])
    unexported = Run.objects.filter(span_pending=True).count()
    yield GaugeMetricFamily("ctxmesh_spans_pending", "Runs whose span is yet to be exported.", unexported)
    yield GaugeMetricFamily("ctxmesh_redis_up", "1 if Redis takes writes.", redis.takes_writes())


def _gauge(name: str, help: str, *labels: str) -> GaugeMetricFamily:
    return GaugeMetricFamily(name, help, labels=("namespace", *labels))
