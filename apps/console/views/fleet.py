"""This view shows the workers, their backlog and the signing keys, which serve every namespace."""

from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from apps.accounts import keys
from apps.console.pages import render
from apps.console.visitors import namespaces
from apps.runs.models import Run, Worker
from apps.telemetry import gauges
from ctxmesh.errors import Refusal
from ctxmesh.roles import Caller

MAX_LOST_WORKERS = 20


def show(request: HttpRequest, caller: Caller) -> HttpResponse:
    if not caller.is_superuser:
        raise Refusal(403, "forbidden", "Only a superuser may see the workers.")
    calls = dict(Run.objects.filter(worker_id__isnull=False).values_list("worker_id").annotate(Count("id")))
    now = timezone.now()
    alive = Worker.objects.filter(lease_ends_at__gt=now).order_by("name", "id")
    lost = Worker.objects.filter(lease_ends_at__lte=now).order_by("-lease_ends_at")
    return render(
        request,
        "fleet",
        "Workers and keys",
        alive=[(each, calls.get(each.id, 0)) for each in alive],
        lost=[(each, calls.get(each.id, 0)) for each in lost[:MAX_LOST_WORKERS]],
        lost_count=lost.count(),
        backlog=gauges.backlog(namespaces(caller)),
        keys=keys.states(),
    )
