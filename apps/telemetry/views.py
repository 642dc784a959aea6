"""The route that Prometheus scrapes."""

from collections.abc import Iterator
from dataclasses import dataclass

from django.http import HttpResponse
from prometheus_client import CONTENT_TYPE_PLAIN_0_0_4, generate_latest
from prometheus_client.core import Metric
from prometheus_client.registry import Collector
from rest_framework.request import Request

from apps.core.api import ApiView
from apps.registry.models import Namespace
from apps.telemetry import counts, gauges
from ctxmesh.errors import Refusal


@dataclass
class Scrape(Collector):
    namespaces: list[str]

    def collect(self) -> Iterator[Metric]:
        yield from gauges.of_namespaces(self.namespaces)
        yield from gauges.of_fleet()
        yield from counts.sums.read(self.namespaces)


class Metrics(ApiView):
    schema = None

    def get(self, request: Request) -> HttpResponse:
        """Return the metrics of the namespaces in which the token's user sees everything."""
        caller = self.caller
        if not caller.is_superuser and not any(map(caller.can_see_all, caller.roles)):
            raise Refusal(403, "forbidden", "Metrics take the role viewer or editor, in some namespace.")
        names = Namespace.objects.order_by("name").values_list("name", flat=True)
        scrape = Scrape([name for name in names if caller.can_see_all(name)])
        return HttpResponse(generate_latest(scrape), content_type=CONTENT_TYPE_PLAIN_0_0_4)
