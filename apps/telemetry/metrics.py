"""Counters and histograms of the whole fleet.

A process adds up in memory, and once a second adds its sums to those in Redis. So a step costs a few additions, any API
process can answer a scrape, and no count goes back when a worker does. To Prometheus, a flushed Redis is a reset.
"""

import json
import threading
from bisect import bisect_left
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from itertools import accumulate

from prometheus_client.core import CounterMetricFamily, HistogramMetricFamily, Metric
from redis import RedisError

from apps.core import redis

FLUSH_SECONDS = 1
IDLE_NAMESPACE = timedelta(days=30)
BUCKETS = (0.01, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10, 30, 60, 120, 300, 900, 3600, 86400, float("inf"))

Series = tuple[str, ...]
"""A namespace, then the values of a metric's own labels."""
Sums = Mapping[Series, Mapping[str, float]]
"""For each series, its parts: a `sum`, and for a histogram the count of each bucket."""

_lock = threading.Lock()
_unsent: defaultdict[tuple[str, Series, str], float] = defaultdict(float)


@dataclass(frozen=True)
class Counter:
    name: str
    help: str
    labels: tuple[str, ...] = ()

    def add(self, *series: str, amount: float = 1) -> None:
        with _lock:
            _unsent[self.name, series, "sum"] += amount

    def family(self, sums: Sums) -> Metric:
        family = CounterMetricFamily(self.name, self.help, labels=("namespace", *self.labels))
        for series, parts in sorted(sums.items()):
            family.add_metric(series, parts["sum"])
        return family


@dataclass(frozen=True)
class Histogram:
    name: str
    help: str
    labels: tuple[str, ...] = ()

    def observe(self, *series: str, seconds: float) -> None:
        seconds = max(0, seconds)  # its two ends may come from the clocks of two machines
        with _lock:
            _unsent[self.name, series, "sum"] += seconds
            _unsent[self.name, series, _BOUNDS[bisect_left(BUCKETS, seconds)]] += 1

    def family(self, sums: Sums) -> Metric:
        family = HistogramMetricFamily(self.name, self.help, labels=("namespace", *self.labels))
        for series, parts in sorted(sums.items()):
            counts = accumulate(parts.get(bound, 0) for bound in _BOUNDS)
            family.add_metric(series, list(zip(_BOUNDS, counts, strict=True)), parts["sum"])
        return family


_BOUNDS = [*(str(float(bound)) for bound in BUCKETS[:-1]), "+Inf"]


def flush() -> None:
    """While Redis is away the sums stay here, and they grow only with the number of series."""
    with _lock:
        sending = _unsent.copy()
        _unsent.clear()
    with suppress(RedisError), redis.client().pipeline() as pipe:
        for (name, (namespace, *labels), part), amount in sending.items():
            pipe.hincrbyfloat(_key(namespace), json.dumps([name, part, *labels]), amount)
        for namespace in {series[0] for _, series, _ in sending}:
            pipe.expire(_key(namespace), IDLE_NAMESPACE)
        pipe.execute()
        return
    with _lock:
        for key, amount in sending.items():
            _unsent[key] += amount


def read(metrics: Sequence[Counter | Histogram], namespaces: Sequence[str]) -> Iterator[Metric]:
    with redis.client().pipeline(transaction=False) as pipe:
        for namespace in namespaces:
            pipe.hgetall(_key(namespace))
        stored = pipe.execute()
    sums: defaultdict[str, dict[Series, dict[str, float]]] = defaultdict(dict)
    for namespace, fields in zip(namespaces, stored, strict=True):
        for field, amount in fields.items():
            name, part, *labels = json.loads(field)
            sums[name].setdefault((namespace, *labels), {})[part] = float(amount)
    return (metric.family(sums[metric.name]) for metric in metrics)


def _key(namespace: str) -> str:
    return f"ctxmesh:metrics:{namespace}"
