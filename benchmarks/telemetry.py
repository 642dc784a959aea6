"""What telemetry costs: a worker's processor time for a step with tracing off and on, counting's share of it, and a
scrape before and after a million runs are stored."""

import os
import sys
import threading
import time
import timeit
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from importlib import import_module
from statistics import median

import django
import psutil
from django.utils import timezone

from benchmarks.console import copy_runs
from tests.support.agents import Agents
from tests.support.platform import standalone
from tests.support.stage import Stage, step
from tests.support.waiting import eventually

CHAIN = [step("a", next="b"), step("b", next="c"), step("c", next="d"), step("d")]


class Sink(BaseHTTPRequestHandler):
    def do_POST(self):
        self.rfile.read(int(self.headers["Content-Length"]))
        self.send_response(200)
        self.end_headers()

    def log_message(self, *_):
        pass


def seconds_a_step(stage, chains, env):
    """The backlog is there before the worker is, and the count goes on until the last span has been sent."""
    platform = stage.platform
    for _ in range(chains):
        stage.start()
    worker = platform.start_worker(concurrency=16, env=env)
    process = psutil.Process(worker.pid)
    before = sum(process.cpu_times()[:2])
    unfinished = "SELECT 1 FROM runs_run WHERE finished_at IS NULL OR span_pending LIMIT 1"
    eventually(lambda: not platform.sql(unfinished), timeout=600, interval=0.2)
    spent = sum(process.cpu_times()[:2]) - before
    worker.stop()
    return spent / (chains * len(CHAIN))


def seconds_to_count_a_step():
    os.environ.setdefault("DJANGO_SETTINGS_MODULE", "ctxmesh_project.settings")
    django.setup()
    counts, models = import_module("apps.telemetry.counts"), import_module("apps.runs.models")
    now = timezone.now()
    run = models.Run(kind="agent", agent="a", parent_id=1, status="succeeded", started_at=now, finished_at=now)
    events = [(run, "step", {}), *((run, "status", {"status": each}) for each in ("running", "succeeded"))]

    def count():
        counts.count(events)
        counts.CALL_SECONDS("shop", "a").observe(0.1)

    return min(timeit.repeat(count, number=1000)) / 1000


def seconds_a_scrape(platform):
    def once():
        began = time.perf_counter()
        platform.api.get("/metrics").raise_for_status()
        return time.perf_counter() - began

    return median(once() for _ in range(21))


def main(runs: int = 1_000_000, chains: int = 1000) -> None:
    with (
        standalone(durable=False, workers=0, env={"CTXMESH_RATE_LIMIT": "0"}) as platform,
        Agents() as agents,
        ThreadingHTTPServer(("127.0.0.1", 0), Sink) as sink,
    ):
        threading.Thread(target=sink.serve_forever, daemon=True).start()
        stage = Stage(platform, agents, "shop")
        stage.workflow(CHAIN)
        off = seconds_a_step(stage, chains, {})
        on = seconds_a_step(stage, chains, {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{sink.server_port}"})
        sink.shutdown()
        print(f"A step, tracing off: {off * 1000:.2f} ms of a worker's processor time")
        print(f"A step, tracing on: {on * 1000:.2f} ms ({on / off:.2f} times)")
        print(f"Counting a step for the metrics: {seconds_to_count_a_step() / off:.1%} of the step")

        few = seconds_a_scrape(platform)
        [(root_id,)] = platform.sql("SELECT root_id FROM runs_run LIMIT 1")
        copy_runs(platform, root_id, runs // (len(CHAIN) + 1))
        many = seconds_a_scrape(platform)
        print(f"A scrape: {few * 1000:.1f} ms; with {runs:,} more runs stored, {many * 1000:.1f} ms")


if __name__ == "__main__":
    main(*map(int, sys.argv[1:]))
