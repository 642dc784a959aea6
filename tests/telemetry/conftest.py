"""An OTLP collector, and a platform that exports to it."""

import threading
from dataclasses import dataclass
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from opentelemetry.proto.collector.trace.v1.trace_service_pb2 import ExportTraceServiceRequest

from tests.support.platform import Platform
from tests.support.waiting import eventually


def plain(attributes):
    return {each.key: getattr(each.value, each.value.WhichOneof("value")) for each in attributes}


@dataclass
class Span:
    name: str
    trace: str
    id: str
    parent: str
    attributes: dict
    resource: dict
    events: list
    links: list
    raw: object

    @classmethod
    def of(cls, span, resource):
        ids = [each.hex() for each in (span.trace_id, span.span_id, span.parent_span_id)]
        events = [(each.name, plain(each.attributes)) for each in span.events]
        links = [(each.trace_id.hex(), each.span_id.hex(), plain(each.attributes)) for each in span.links]
        return cls(span.name, *ids, plain(span.attributes), plain(resource.attributes), events, links, span)


class Collector(ThreadingHTTPServer):
    def __init__(self):
        super().__init__(("127.0.0.1", 0), Receiver)
        self.spans, self.refused, self.is_down = [], 0, False
        self.env = {"OTEL_EXPORTER_OTLP_ENDPOINT": f"http://127.0.0.1:{self.server_port}"}

    def trace(self, trace_id):
        return [span for span in self.spans if span.trace == trace_id]

    def span_of(self, run):
        """Waits for it."""
        [span] = eventually(lambda: [each for each in self.spans if each.attributes.get("ctxmesh.run.id") == run["id"]])
        return span


class Receiver(BaseHTTPRequestHandler):
    def do_POST(self):
        request = ExportTraceServiceRequest.FromString(self.rfile.read(int(self.headers["Content-Length"])))
        if is_down := self.server.is_down:
            self.server.refused += 1
        else:
            for batch in request.resource_spans:
                self.server.spans += [
                    Span.of(each, batch.resource) for scope in batch.scope_spans for each in scope.spans
                ]
        self.send_response(500 if is_down else 200)
        self.send_header("Content-Length", "0")
        self.end_headers()

    def log_message(self, *_):
        pass


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        threading.Thread(target=collector.serve_forever, daemon=True).start()
        yield collector
        collector.shutdown()


@pytest.fixture(scope="module")
def traced(migrated_postgres, tmp_path_factory, collector):
    env = {**collector.env, "OTEL_BSP_SCHEDULE_DELAY": "50", "CTXMESH_LEASE_SECONDS": "3"}
    with Platform(migrated_postgres, tmp_path_factory.mktemp("traced"), env=env) as platform:
        yield platform
