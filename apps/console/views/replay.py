"""This view replays the latest runs of each workflow in the editor through the text that is there, before a save."""

import time

from django.http import HttpRequest, HttpResponse

from apps.console import yaml_editor
from apps.console.pages import fragment
from apps.registry import resources
from apps.runs.runtime import engine
from apps.workflows import recordings
from ctxmesh.replay.report import Replayer, Report
from ctxmesh.resources import kinds, manifests
from ctxmesh.resources.manifests import Manifest
from ctxmesh.roles import Caller
from ctxmesh.wire import Recording

MAX_RUNS = 200
MAX_SECONDS = 5
MAX_TREE_RUNS = 2000
"""A page holds one of the API's threads, so it does less than `ctxmesh replay` does."""


def show(request: HttpRequest, caller: Caller) -> HttpResponse:
    review = yaml_editor.review(caller, request.POST.get("text", ""), request.POST.get("namespace") or "default")
    workflows = [] if review.is_malformed else [each for each in review.manifests if each.kind is kinds.WORKFLOW]
    deadline, reports, is_cut_short = time.monotonic() + MAX_SECONDS, [], False
    for workflow in workflows:
        if is_cut_short := time.monotonic() > deadline:
            break
        namespace, report = workflow.namespace, Report()
        edited = [each for each in review.manifests if each.namespace == namespace]
        replayer = Replayer(namespace, _stored(namespace), edited)
        for recorded in recordings.latest(caller, namespace, workflow.name, MAX_RUNS):
            if is_cut_short := time.monotonic() > deadline:
                break
            recorded |= {"runs": []} if len(recorded["runs"]) > MAX_TREE_RUNS else {}
            with engine.throttle(namespace):
                report.results.append(replayer.replay(Recording.model_validate(recorded)))
        reports.append((workflow.name, report))
    return fragment(request, "parts/replay", reports=reports, is_cut_short=is_cut_short)


def _stored(namespace: str) -> list[Manifest]:
    rows = resources.rows_by_key(namespace).values()
    return [manifests.parse(row.manifest) for row in rows if row.kind.read(row.spec)]
