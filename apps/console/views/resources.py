"""These views list, show and delete resources of every kind."""

from collections.abc import Callable
from datetime import UTC, datetime
from typing import Any
from urllib.parse import urlencode

from django.contrib import messages
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect
from django.urls import reverse
from django.utils import timezone
from pydantic import Field

from apps.console import conflicts, filters, sections, trends, webhooks, yaml_editor
from apps.console.drawing import graphs
from apps.console.filters import Filter, FilterBar
from apps.console.listing import count, filled, page_of, without_payloads
from apps.console.names import Pasted
from apps.console.pages import render
from apps.console.sections import Section
from apps.console.visitors import readable
from apps.mesh import deadletters
from apps.registry import catalogs, resources
from apps.registry.models import Origin, Resource, model_of
from apps.runs import visibility
from apps.runs.filters import NEWEST_FIRST, Moment, Query, RunFilters
from ctxmesh.access import check_call
from ctxmesh.roles import Caller
from ctxmesh.specs.agent import AgentSpec
from ctxmesh.specs.registry import RegistrySpec
from ctxmesh.specs.team import TeamMember, TeamSpec
from ctxmesh.specs.workflow import Step, WorkflowSpec

RECENT_ROWS = 8
MAX_MATRIX_AGENTS = 40
_CHARTED_BY = {"Workflow": "workflow", "AgentDeployment": "agent"}


class Period(Query):
    before: Moment | None = Field(None, gt=datetime(2000, 1, 1, tzinfo=UTC), lt=datetime(9000, 1, 1, tzinfo=UTC))


def index(request: HttpRequest, caller: Caller, section: Section) -> HttpResponse:
    if not section.kind.namespaced:
        caller.require("", "read")
    offered = [filters.by_namespace(caller)] if section.kind.namespaced else []
    offered.append(Filter("name", "Name", lambda text: Pasted.read(text).as_part))
    bar = FilterBar(request, model_of(section.kind)._default_manager.filter(readable(caller)), offered)
    page = page_of(request, bar.rows, ["namespace", "name"])
    return render(
        request,
        "resources",
        section.title,
        section=section,
        page=page,
        rows=[(row, section.cells(row)) for row in page.rows],
        bar=bar,
        can_create=caller.is_superuser or any(map(caller.can_edit, caller.roles)),
    )


def show(request: HttpRequest, caller: Caller, section: Section, name: str, namespace: str = "") -> HttpResponse:
    caller.require(namespace, "read")
    row = resources.find(section.kind, namespace, name)
    is_readable = section.kind.read(row.spec) is not None
    extra_context = _CONTEXT_BY_KIND.get(section.kind.name) if is_readable else None
    return render(
        request,
        "resource",
        name,
        section=section,
        row=row,
        is_readable=is_readable,
        manifest=yaml_editor.text_of(row),
        can_edit=caller.can_edit(namespace) and row.origin == Origin.API,
        can_run=caller.can_run(namespace),
        **(extra_context(caller, row) if extra_context else {}),
        **_trend(request, caller, row),
    )


def delete(request: HttpRequest, caller: Caller, section: Section, name: str, namespace: str = "") -> HttpResponse:
    caller.require(namespace, "edit")
    with conflicts.unless_changed(section.kind, namespace, name, request.POST.get("seen")):
        resources.delete(caller, section.kind, namespace, name)
    messages.success(request, f"The {section.noun} {name} is deleted.")
    return redirect(section.url)


def _workflow(caller: Caller, row: Resource) -> dict[str, Any]:
    def link(step: Step) -> str:
        return "" if step.body else _callee_url(row.namespace, step.agent_ref, step.workflow_ref)

    picture = graphs.workflow(WorkflowSpec.model_validate(row.spec), link=link)
    return {"picture": picture, **_recent(caller, row.namespace, workflow=row.name)}


def _team(caller: Caller, row: Resource) -> dict[str, Any]:
    def link(member: TeamMember) -> str:
        return _callee_url(row.namespace, member.agent, member.workflow)

    picture = graphs.team(TeamSpec.model_validate(row.spec), link)
    return {"picture": picture, **_recent(caller, row.namespace, team=row.name)}


def _agent(caller: Caller, row: Resource) -> dict[str, Any]:
    registry = catalogs.current(row.namespace).registry_of(row.name)
    return {"registry": registry, **_recent(caller, row.namespace, agent=row.name)}


def _registry(caller: Caller, row: Resource) -> dict[str, Any]:
    catalog = catalogs.current(row.namespace)
    members = {name: catalog.all(AgentSpec)[name] for name in catalog.members(row.name)}
    parties = [party for name in list(members)[:MAX_MATRIX_AGENTS] if (party := catalog.party(name))]
    matrix = [(source, [(target, check_call(source, target)) for target in parties]) for source in parties]
    letters = deadletters.visible(caller).filter(namespace=row.namespace, registry=row.name)
    latest = letters.defer("payload", "envelope").order_by("-created_at", "-id")[:RECENT_ROWS]
    # Deliveries name everyone's runs.
    hooks = RegistrySpec.model_validate(row.spec).webhooks if caller.can_see_all(row.namespace) else []
    return {
        "members": list(members.items()),
        "matrix": matrix,
        "webhook_reports": [webhooks.report(row.namespace, row.name, each) for each in hooks],
        "letters": latest,
        "letter_count": count(letters),
    }


def _recent(caller: Caller, namespace: str, **target: str) -> dict[str, Any]:
    query = {"namespace": namespace, **target}
    runs = RunFilters.parse(query, "The filter").narrow(visibility.runs(caller), roots_only=False)
    return {
        "runnable": True,
        "recent": without_payloads(runs).order_by(*NEWEST_FIRST)[:RECENT_ROWS],
        "runs_url": f"{reverse('admin:runs')}?{urlencode(query)}&nested=true",
        "target": target,
    }


def _trend(request: HttpRequest, caller: Caller, row: Resource) -> dict[str, Any]:
    if (column := _CHARTED_BY.get(row.kind.name)) is None:
        return {}
    runs = visibility.runs(caller).filter(namespace=row.namespace, **{column: row.name})
    until = Period.parse(filled(request), "The address").before or timezone.now()
    return {"trend": trends.trend_of(runs, until), "sees_all": caller.can_see_all(row.namespace)}


def _callee_url(namespace: str, agent: str | None, workflow: str | None) -> str:
    if workflow:
        return sections.WORKFLOWS.url_of(namespace, workflow)
    return sections.AGENTS.url_of(namespace, agent) if agent else ""


_CONTEXT_BY_KIND: dict[str, Callable[[Caller, Resource], dict[str, Any]]] = {
    "Workflow": _workflow,
    "AgentTeam": _team,
    "AgentDeployment": _agent,
    "AgentRegistry": _registry,
}
