"""The home page shows what is running, what waits, what failed, and what needs the user."""

from collections.abc import Iterator
from datetime import timedelta
from itertools import islice

from django.http import HttpRequest, HttpResponse
from django.urls import reverse
from django.utils import timezone

from apps.console import sections
from apps.console.listing import count, without_payloads
from apps.console.pages import render
from apps.console.visitors import readable
from apps.registry.models import Resource, model_of
from apps.runs import visibility
from apps.runs.models import Worker
from ctxmesh.failures import Status
from ctxmesh.resources import conditions
from ctxmesh.roles import Caller

ROWS = 6
PULSE_RUNS = 80


def show(request: HttpRequest, caller: Caller) -> HttpResponse:
    now, runs = timezone.now(), without_payloads(visibility.runs(caller))
    roots = runs.filter(parent_id=None).order_by("-created_at", "-id")
    unfinished = runs.filter(finished_at=None)
    since = (now - timedelta(days=1)).replace(second=0, microsecond=0)
    failed = roots.filter(status__in=[Status.FAILED, Status.EXPIRED], finished_at__gt=since).order_by("-finished_at")
    pulse = [(run, (run.finished_at or now) - run.created_at) for run in roots[:PULSE_RUNS]]
    longest = max((span for _, span in pulse), default=timedelta()) or timedelta(seconds=1)
    return render(
        request,
        "home",
        "Home",
        counts={
            each: count(unfinished.filter(status=each)) for each in (Status.RUNNING, Status.QUEUED, Status.WAITING)
        },
        approval_count=count(visibility.approvals(caller)),
        failed_count=count(failed.order_by()),
        approvals=without_payloads(visibility.approvals(caller)).order_by("created_at", "ordinal", "id")[:ROWS],
        active=roots.filter(finished_at=None)[:ROWS],
        failed=failed[:ROWS],
        failed_url=f"{reverse('admin:runs')}?status=unsuccessful&finishedAfter={since:%Y-%m-%dT%H:%M}",
        pulse=[(run, f"{max(0.0, span / longest) ** 0.5:.0%}") for run, span in reversed(pulse)],
        unsound=list(_unsound(caller)),
        has_worker=Worker.objects.filter(lease_ends_at__gt=now).exists(),
    )


def _unsound(caller: Caller) -> Iterator[Resource]:
    for section in sections.BY_KIND.values():
        # A status is stored as text, so the database can only narrow them down.
        rows = (
            model_of(section.kind)._default_manager.filter(readable(caller), status__contains='"False"').defer("spec")
        )
        yield from islice((row for row in rows.order_by("-updated_at") if conditions.fault_in(row.status)), ROWS)
