"""These views are the YAML editor.

Saving is an apply: what is malformed is refused, and what is unsound is stored with its faults.
"""

from typing import Any

from django.contrib import messages
from django.db import transaction
from django.http import HttpRequest, HttpResponse
from django.shortcuts import redirect

from apps.console import sections, yaml_editor
from apps.console.drawing import graphs
from apps.console.drawing.picture import Picture
from apps.console.pages import fragment, render
from apps.console.sections import Section
from apps.registry import namespaces, resources
from apps.registry.models import Resource
from ctxmesh import yamltext
from ctxmesh.errors import Refusal
from ctxmesh.resources.manifests import API_VERSION, Manifest
from ctxmesh.roles import Caller
from ctxmesh.specs.team import TeamSpec
from ctxmesh.specs.workflow import WorkflowSpec


def create(request: HttpRequest, caller: Caller, section: Section) -> HttpResponse:
    namespace = next(filter(caller.can_edit, [request.GET.get("namespace") or "default", *sorted(caller.roles)]), None)
    if namespace is None:
        raise Refusal(403, "forbidden", f"{caller.username} is an editor in no namespace.")
    if not section.kind.namespaced:
        caller.require("", "edit")
    metadata: dict[str, Any] = {"name": f"my-{section.noun.replace(' ', '-')}"}
    metadata |= {"namespace": namespace} if section.kind.namespaced else {}
    metadata |= {"labels": {"registry": "main"}} if section is sections.AGENTS else {}
    example = {"apiVersion": API_VERSION, "kind": section.kind.name, "metadata": metadata, "spec": section.example}
    return _work_on(request, caller, section, yamltext.dumps(example), None)


def edit(request: HttpRequest, caller: Caller, section: Section, name: str, namespace: str = "") -> HttpResponse:
    caller.require(namespace, "edit")
    row = resources.find(section.kind, namespace, name)
    return _work_on(request, caller, section, yaml_editor.text_of(row), row)


def review(request: HttpRequest, caller: Caller) -> HttpResponse:
    found = yaml_editor.review(caller, request.POST.get("text", ""), request.POST.get("namespace") or "default")
    return fragment(request, "parts/review", **_shown(found, request.POST.get("editing", "")))


def _work_on(request: HttpRequest, caller: Caller, section: Section, text: str, row: Resource | None) -> HttpResponse:
    text, namespace = request.POST.get("text", text), (row and row.namespace) or "default"
    found, refusal = yaml_editor.review(caller, text, namespace), None
    if request.method == "POST":
        try:
            return _save(request, caller, found, row)
        except Refusal as error:
            refusal = error
    editing = _identity(row) if row else ""
    return render(
        request,
        "editor",
        f"Edit {row.name}" if row else f"New {section.noun}",
        status=refusal.status if refusal else 200,
        section=section,
        row=row,
        text=text,
        namespace=namespace,
        editing=editing,
        # After a conflict has been shown, saving again overwrites.
        seen=request.POST.get("seen", "") if refusal and refusal.code != "conflict" else row and _version(row),
        refusal=refusal,
        **_shown(found, editing),
    )


@transaction.atomic
def _save(request: HttpRequest, caller: Caller, found: yaml_editor.Review, row: Resource | None) -> HttpResponse:
    if found.is_malformed:
        raise Refusal(422, "invalid", "Nothing was saved, because the manifest is malformed.")
    if row is not None:
        namespaces.lock([row.namespace, *(manifest.namespace for manifest in found.manifests)])
        if request.POST.get("seen") != _version(resources.find(row.kind, row.namespace, row.name)):
            message = "Someone changed this while you were editing, so nothing was saved. Save again to overwrite that."
            raise Refusal(409, "conflict", message)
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
    return str(row.uid)


def _version(row: Resource) -> str:
    return str(row.revision)
