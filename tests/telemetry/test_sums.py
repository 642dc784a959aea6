"""Adding up the counts of many processes in PostgreSQL."""

from prometheus_client import CollectorRegistry, Counter, Histogram

from apps.telemetry.metrics import FleetSums


class Process:
    def __init__(self):
        self.registry = CollectorRegistry()
        self.runs = Counter("runs", "", ["namespace", "name"], registry=self.registry)
        self.seconds = Histogram("seconds", "", ["namespace"], registry=self.registry, buckets=(2, 10))
        self.sums = FleetSums(self.registry)


def test_each_count_is_added_once_and_any_process_reads_the_sums(db):
    for process, seconds in ((Process(), 3), (Process(), 30)):
        for _ in range(2):
            process.runs.labels("shop", "a").inc()
            process.runs.labels("hidden", "a").inc()
            process.seconds.labels("shop").observe(seconds)
            process.sums.flush()
    samples = [sample for metric in Process().sums.read(["shop"]) for sample in metric.samples]
    assert [(each.name, each.labels.get("le"), each.value) for each in samples] == [
        ("runs_total", None, 4),
        *(("seconds_bucket", bound, count) for bound, count in (("2.0", 0), ("10.0", 2), ("+Inf", 4))),
        ("seconds_count", None, 4),
        ("seconds_sum", None, 66),
    ]


def test_an_idle_process_writes_nothing(db, monkeypatch):
    process, statements = Process(), []
    monkeypatch.setattr("apps.telemetry.metrics.execute", lambda *statement: statements.append(statement))
    process.runs.labels("shop", "a").inc()
    for _ in range(3):
        process.sums.flush()
    assert len(statements) == 1
