"""The sums of the whole fleet's counters and histograms, kept in PostgreSQL.

Each process counts in memory with `prometheus_client`, and every few seconds adds what is new to the stored sums. So
any API process can answer a scrape, and no count goes back when a process ends.
"""

import json
import threading
import time
from collections.abc import Iterable, Sequence
from contextlib import suppress
from copy import copy

from django.db import InterfaceError, OperationalError
from prometheus_client import CollectorRegistry
from prometheus_client.core import Metric

from apps.core.postgres import base as postgres
from apps.core.prepared import execute
from apps.telemetry.models import MetricSum

FLUSH_SECONDS = 2

# The rows are locked in one order by every process, so two flushes cannot deadlock.
_ADD = """
    INSERT INTO telemetry_metricsum AS stored (namespace, metric, labels, suffix, value)
    SELECT * FROM unnest(%s::text[], %s::text[], %s::text[], %s::text[], %s::float8[]) ORDER BY 1, 2, 3, 4
    ON CONFLICT (namespace, metric, labels, suffix) DO UPDATE SET value = stored.value + excluded.value
"""

_Key = tuple[str, str, tuple[tuple[str, str], ...], str]
"""A namespace, a metric, its other labels, and a suffix."""


class FleetSums:
    """Stores and reads the sums of a registry's metrics, each of which has the label `namespace`."""

    def __init__(self, registry: CollectorRegistry) -> None:
        self._registry = registry
        self._flushed: dict[_Key, float] = {}
        self._flushing = threading.Lock()

    def flush(self) -> None:
        """Add what has been counted since the last flush, if anything. While PostgreSQL is away, it stays here."""
        with self._flushing, suppress(OperationalError, InterfaceError):
            changed = {key: value for key, value in self._counted() if value != self._flushed.get(key)}
            if not changed:
                return
            rows = [
                (key[0], key[1], json.dumps(dict(key[2])), key[3], value - self._flushed.get(key, 0))
                for key, value in changed.items()
            ]
            with postgres.waiting_since(time.monotonic()):  # so that an outage does not hold up an exit
                execute(_ADD, [list(column) for column in zip(*rows, strict=True)])
            self._flushed |= changed

    def read(self, namespaces: Sequence[str]) -> Iterable[Metric]:
        """Return every metric, with the fleet's samples in these namespaces."""
        metrics = {each.name: copy(each) for each in self._registry.collect()}
        for metric in metrics.values():
            metric.samples = []
        stored = MetricSum.objects.filter(namespace__in=namespaces, metric__in=list(metrics))
        for namespace, name, labels, suffix, value in stored.values_list(
            "namespace", "metric", "labels", "suffix", "value"
        ):
            metrics[name].add_sample(name + suffix, {"namespace": namespace, **json.loads(labels)}, value)
        for metric in metrics.values():  # Prometheus wants a series together, with its buckets in rising order
            metric.samples.sort(
                key=lambda each: (
                    [value for label, value in each.labels.items() if label != "le"],
                    each.name,
                    float(each.labels.get("le", 0)),
                )
            )
        return metrics.values()

    def _counted(self) -> Iterable[tuple[_Key, float]]:
        for metric in self._registry.collect():
            for sample in metric.samples:
                if (suffix := sample.name.removeprefix(metric.name)) != "_created":
                    labels = tuple(each for each in sample.labels.items() if each[0] != "namespace")
                    yield (sample.labels["namespace"], metric.name, labels, suffix), sample.value
