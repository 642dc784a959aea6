"""Applying, reading and deleting resources."""

from collections.abc import Sequence
from typing import Any, Literal

from django.urls import URLPattern
from drf_spectacular.utils import extend_schema_view
from pydantic import create_model
from rest_framework.request import Request
from rest_framework.response import Response

from apps.core.api import ApiView, route
from apps.core.openapi import GENERATED, documented
from apps.core.pagination import paginate
from apps.registry import resources
from apps.registry.models import rows_of
from ctxmesh.errors import Fault, Refusal, invalid
from ctxmesh.jsontext import Json
from ctxmesh.manifests import Document, read
from ctxmesh.resources import kinds, manifests
from ctxmesh.resources.kinds import Kind
from ctxmesh.resources.manifests import Manifest, ManifestHeader, Metadata
from ctxmesh.shapes import MAX_FAULTS, Name, Shape


class WriteQuery(Shape):
    dry_run: Literal["true", "false"] = "false"


class ApplyQuery(WriteQuery):
    namespace: Name = "default"


class ShownMetadata(Metadata):
    uid: str | None = None
    """Set by the server."""
    generation: int | None = None
    """Set by the server. It goes up each time that the spec changes."""
    creation_timestamp: str | None = None
    """Set by the server."""


class Resource(ManifestHeader):
    """A manifest of any kind."""

    metadata: ShownMetadata


class ApplyResult(Shape):
    items: list[Resource]
    """The resources with their status, in the order of the request."""
    changes: list[resources.Change]
    """What happened to each."""


class Apply(ApiView):
    @documented("apply", body=Resource, returns=ApplyResult, query={"dryRun": bool, "namespace": str}, tag="resources")
    def post(self, request: Request) -> Json:
        """Create or replace resources, all of them or none.

        The body is YAML or JSON: one manifest, many documents, or a `List`. `namespace` is for those that name none.
        """
        query = ApplyQuery.parse(request.query_params.dict(), "The query")
        submitted = _parse(read(request.body), query.namespace)
        self.claim(min(manifest.namespace for manifest in submitted))  # the first that it will lock
        applied = resources.apply(self.caller, submitted, dry_run=query.dry_run == "true")
        return {"items": [resources.render(each.row) for each in applied], "changes": [each.change for each in applied]}


class Collection(ApiView):
    kind: Kind

    def get(self, request: Request, namespace: str = "") -> Response:
        """The resources of this kind, by name."""
        self.caller.require(namespace, "read")
        return paginate(request, rows_of(self.kind, namespace), ["name"], resources.render)


class Item(ApiView):
    kind: Kind

    def get(self, request: Request, name: str, namespace: str = "") -> Json:
        """The resource, with its status."""
        self.caller.require(namespace, "read")
        return resources.render(resources.find(self.kind, namespace, name))

    def put(self, request: Request, name: str, namespace: str = "") -> Response:
        """Create or replace the resource, from one manifest in YAML or JSON."""
        self.caller.require(namespace, "edit")
        query = WriteQuery.parse(request.query_params.dict(), "The query")
        place = {"name": name, "namespace": namespace or None}
        Metadata.parse(place, "The path")
        manifest, *others = _parse(read(request.body), namespace)
        if others:
            raise Refusal(422, "invalid", "PUT takes one manifest. Send several to /api/apply.")
        paths = ("metadata", "namespace"), ("kind",), ("metadata", "name")
        pairs = zip(paths, manifest.key, (namespace, self.kind.name, name), strict=True)
        if faults := [Fault(path, f"should be {wanted!r}") for path, given, wanted in pairs if given != wanted]:
            raise invalid("The manifest does not match the path", faults)
        [applied] = resources.apply(self.caller, [manifest], dry_run=query.dry_run == "true")
        return Response(resources.render(applied.row), 201 if applied.change == "created" else 200)

    def delete(self, request: Request, name: str, namespace: str = "") -> Response:
        """Delete the resource. Those that refer to it stay, and become unsound."""
        query = WriteQuery.parse(request.query_params.dict(), "The query")
        resources.delete(self.caller, self.kind, namespace, name, dry_run=query.dry_run == "true")
        return Response(status=204)


def routes() -> list[URLPattern]:
    return [route("api/apply", Apply), *(each for kind in kinds.ALL for each in _routes_of(kind))]


def _routes_of(kind: Kind) -> list[URLPattern]:
    """Return a kind's routes. Each kind has views of its own, so that the OpenAPI document can show its spec."""
    fields: dict[str, Any] = {"kind": Literal[kind.name], "spec": kind.spec}
    shape = create_model(kind.name, __base__=Resource, __doc__=kind.spec.__doc__, __cls_kwargs__=GENERATED, **fields)
    tag, query = kind.plural, {"dryRun": bool}
    collection = extend_schema_view(get=documented(f"list{kind.name}", page_of=shape, tag=tag))(
        type(f"{kind.name}Collection", (Collection,), {"kind": kind})
    )
    item = extend_schema_view(
        get=documented(f"get{kind.name}", returns=shape, tag=tag),
        put=documented(f"put{kind.name}", body=shape, returns=shape, status=(200, 201), query=query, tag=tag),
        delete=documented(f"delete{kind.name}", status=204, query=query, tag=tag),
    )(type(f"{kind.name}Item", (Item,), {"kind": kind}))
    base = f"api/namespaces/<str:namespace>/{kind.plural}" if kind.namespaced else f"api/{kind.plural}"
    return [route(base, collection), route(f"{base}/<str:name>", item)]


def _parse(documents: Sequence[Document], namespace: str) -> list[Manifest]:
    """Return every manifest, or raise one refusal with the faults of them all."""
    if not documents:
        raise Refusal(422, "invalid", "The request holds no manifest.")
    parsed: list[Manifest] = []
    faults: list[Fault] = []
    for number, document in enumerate(documents, 1):
        try:
            parsed.append(manifests.parse(document.value, namespace))
        except Refusal as refusal:
            if len(documents) == 1:
                raise
            which = _describe(document.value, number)
            faults += [Fault(fault.path, f"{fault.message} (in {which})") for fault in refusal.faults]
        if len(faults) >= MAX_FAULTS:
            break
    if faults:
        raise invalid("Nothing was stored, because of malformed manifests", faults)
    return parsed


def _describe(value: Json, number: int) -> str:
    match value:
        case {"kind": str(kind), "metadata": {"name": str(name)}}:
            return f"manifest {number}, {kind[:63]}/{name[:63]}"
    return f"manifest {number}"
