"""This view shows the workers and the signing keys, which serve every namespace."""

from django.db.models import Count
from django.http import HttpRequest, HttpResponse
from django.utils import timezone

from apps.accounts import keys
from apps.console.pages import render
from apps.runs.models import Run, Worker
from ctxmesh.errors import Refusal
from ctxmesh.roles import Caller


def show(request: HttpRequest, caller: Caller) -> HttpResponse:
    if not caller.is_superuser:
        raise Refusal(403, "forbidden", "Only a superuser may see the workers.")
    calls = dict(Run.objects.filter(worker_id__isnull=False).values_list("worker_id").annotate(Count("id")))
    workers = [
        (worker, calls.get(worker.id, 0), worker.lease_ends_at > timezone.now())
        for worker in Worker.objects.order_by("name", "id")
    ]
    return render(request, "fleet", "Workers and keys", workers=workers, keys=keys.states())
