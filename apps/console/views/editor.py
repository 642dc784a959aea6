"""These views are the YAML editor.

Saving is an apply: what is malformed is refused, and what is unsound is stored with its faults.
"""

from dataclasses import dataclass
from typing import Any

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.console import conflicts, sections, yaml_editor
from apps.console.drawing import graphs
from apps.console.drawing.picture import Picture
from apps.console.pages import fragment, render
from apps.console.sections import Section
from apps.registry import resources, revisions
from apps.registry.models import Resource, RevisionChange, rows_of
from ctxmesh import yamltext
from ctxmesh.errors import Refusal
from ctxmesh.resources.manifests import API_VERSION, Manifest
from ctxmesh.roles import Caller
from ctxmesh.specs.team import TeamSpec
from ctxmesh.specs.workflow import WorkflowSpec


@dataclass(frozen=True)
class _Stored:
    """The resource that the editor was opened on. It has no row once it has been deleted."""

    namespace: str
    name: str
    revision: int
    row: Resource | None


def create(request: HttpRequest, caller: Caller, section: Section) -> HttpResponse:
    namespace = next(filter(caller.can_edit, [request.GET.get("namespace") or "default", *sorted(caller.roles)]), None)
    if namespace is None:
        raise Refusal(403, "forbidden", f"{caller.username} is an editor in no namespace.")
    if not section.kind.namespaced:
        caller.require("", "edit")
    metadata: dict[str, Any] = {"name": section.example_name}
    metadata |= {"namespace": namespace} if section.kind.namespaced else {}
    metadata |= {"labels": {"registry": sections.REGISTRIES.example_name}} if section is sections.AGENTS else {}
    example = {"apiVersion": API_VERSION, "kind": section.kind.name, "metadata": metadata, "spec": section.example}
    return _work_on(request, caller, section, yamltext.dumps(example), None)


def edit(request: HttpRequest, caller: Caller, section: Section, name: str, namespace: str = "") -> HttpResponse:
    caller.require(namespace, "edit")
    if row := rows_of(section.kind, namespace).filter(name=name).first():
        manifest, revision = row.manifest, row.revision
    else:  # so that a draft can still be saved
        history = revisions.of(section.kind, namespace, name)
        manifest, revision = history.exclude(change=RevisionChange.DELETED)[0].manifest, history[0].number
    return _work_on(request, caller, section, yamltext.dumps(manifest), _Stored(namespace, name, revision, row))


def review(request: HttpRequest, caller: Caller) -> HttpResponse:
    found = yaml_editor.review(caller, request.POST.get("text", ""), request.POST.get("namespace") or "default")
    return fragment(request, "parts/review", **_shown(found, request.POST.get("editing", "")))


def _work_on(request: HttpRequest, caller: Caller, section: Section, text: str, stored: _Stored | None) -> HttpResponse:
    text, namespace = request.POST.get("text", text), (stored and stored.namespace) or "default"
    editing = conflicts.identity(section.kind, stored.namespace, stored.name) if stored else ""
    seen = request.POST.get("seen", str(stored.revision) if stored and request.method != "POST" else "")
    found = yaml_editor.review(caller, text, namespace)
    refusal: Refusal | None = None
    if request.method == "POST":
        try:
            return _save(request, caller, found, _revisions_in(seen, editing))
        except conflicts.Conflict as conflict:  # now that it is shown, saving again goes ahead
            refusal, seen = conflict, " ".join([seen, *(f"{key}@{each}" for key, each in conflict.revisions.items())])
        except Refusal as error:
            refusal = error
    return render(
        request,
        "editor",
        f"Edit {stored.name}" if stored else f"New {section.noun}",
        status=refusal.status if refusal else 200,
        section=section,
        stored=stored,
        row=stored and stored.row,
        text=text,
        namespace=namespace,
        editing=editing,
        seen=seen,
        refusal=refusal,
        **_shown(found, editing),
    )


def _revisions_in(seen: str, editing: str) -> dict[str, str]:
    """Read words such as `Workflow/shop/flow@3`. A number alone is of the resource that is being edited."""
    return {key or editing: number for key, _, number in (word.rpartition("@") for word in seen.split())}


@transaction.atomic
def _save(request: HttpRequest, caller: Caller, found: yaml_editor.Review, seen: dict[str, str]) -> HttpResponse:
    if found.is_malformed:
        raise Refusal(422, "invalid", "Nothing was saved, because of the faults under Checks.")
    conflicts.require_seen(found.manifests, seen)
    applied = resources.apply(caller, found.manifests)
    changes = [f"{manifest} {each.change}" for manifest, each in zip(found.manifests, applied, strict=True)]
    messages.success(request, f"{', '.join(changes[:10])}{'…' if changes[10:] else '.'}")
    first = found.manifests[0]
    return redirect(sections.BY_KIND[first.kind.name].url_of(first.namespace, first.name))


def _shown(found: yaml_editor.Review, editing: str) -> dict[str, Any]:
    picture = next(filter(None, map(_picture, found.manifests)), None)
    return {"review": found, "picture": picture, "replaced": [r for r in found.replaced if _identity(r) != editing]}


def _picture(manifest: Manifest) -> Picture | None:
    if isinstance(manifest.spec, WorkflowSpec):
        return graphs.workflow(manifest.spec)
    return graphs.team(manifest.spec) if isinstance(manifest.spec, TeamSpec) else None


def _identity(row: Resource) -> str:
    return conflicts.identity(row.kind, row.namespace, row.name)
