"""These routes apply, read, delete and roll back resources."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any, Literal

from django.db import transaction
from django.urls import URLPattern
from drf_spectacular.utils import extend_schema_view
from pydantic import Field, create_model
from rest_framework.request import Request
from rest_framework.response import Response

from apps.core.api import ApiView, route
from apps.core.openapi import GENERATED, documented
from apps.core.pagination import paginate
from apps.registry import resources, revisions
from apps.registry.models import rows_of
from ctxmesh import wire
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


class RollbackRequest(Shape):
    to: int | None = Field(None, ge=1, lt=2**31)
    """The revision to apply. By default, the latest that differs from what is stored."""


class Apply(ApiView):
    @documented("apply", body=Resource, returns=ApplyResult, query={"dryRun": bool, "namespace": str}, tag="resources")
    def post(self, request: Request) -> Json:
        """Create or replace resources, all of them or none.

        The body is YAML or JSON: one manifest, many documents, or a `List`. `namespace` is for those that name none.
        """
        query = ApplyQuery.parse(request.query_params.dict(), "The query")
        if "If-Match" in request.headers:
            raise Refusal(422, "invalid", "An apply takes no If-Match. PUT one resource to its own path with it.")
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


class _OfOneResource(ApiView):
    kind: Kind

    @contextmanager
    def if_match(self, namespace: str, name: str) -> Iterator[bool]:
        """Make a change only if the resource is at the revision in `If-Match`. Yield whether it is a dry run."""
        self.caller.require(namespace, "edit")
        dry_run = WriteQuery.parse(self.request.query_params.dict(), "The query").dry_run == "true"
        with transaction.atomic():
            if (header := self.request.headers.get("If-Match")) is not None:
                Metadata.parse({"name": name, "namespace": namespace or None}, "The path")
                # A proxy that compresses the body makes its ETag weak. The revision is the same.
                tags = [tag.strip().removeprefix("W/").strip('"') for tag in header.split(",")]
                resources.require_revision(self.kind, namespace, name, tags)
            yield dry_run
            transaction.set_rollback(dry_run)


class Item(_OfOneResource):
    def get(self, request: Request, name: str, namespace: str = "") -> Response:
        """The resource, with its status. Its revision is the `ETag`."""
        self.caller.require(namespace, "read")
        row = resources.find(self.kind, namespace, name)
        return Response(resources.render(row), headers=_etag(row.revision))

    def put(self, request: Request, name: str, namespace: str = "") -> Response:
        """Create or replace the resource, from one manifest in YAML or JSON.

        With `If-Match`, the answer is 412 unless the resource is still at that revision.
        """
        self.caller.require(namespace, "edit")
        place = {"name": name, "namespace": namespace or None}
        Metadata.parse(place, "The path")
        manifest, *others = _parse(read(request.body), namespace)
        if others:
            raise Refusal(422, "invalid", "PUT takes one manifest. Send several to /api/apply.")
        paths = ("metadata", "namespace"), ("kind",), ("metadata", "name")
        pairs = zip(paths, manifest.key, (namespace, self.kind.name, name), strict=True)
        if faults := [Fault(path, f"should be {wanted!r}") for path, given, wanted in pairs if given != wanted]:
            raise invalid("The manifest does not match the path", faults)
        with self.if_match(namespace, name) as dry_run:
            [applied] = resources.apply(self.caller, [manifest], dry_run)
        headers = {} if dry_run else _etag(applied.row.revision)
        return Response(resources.render(applied.row), 201 if applied.change == "created" else 200, headers=headers)

    def delete(self, request: Request, name: str, namespace: str = "") -> Response:
        """Delete the resource. Those that refer to it stay, and become unsound. It takes `If-Match` as a PUT does."""
        with self.if_match(namespace, name) as dry_run:
            resources.delete(self.caller, self.kind, namespace, name, dry_run)
        return Response(status=204)


class History(_OfOneResource):
    def get(self, request: Request, name: str, namespace: str = "") -> Response:
        """Each change to the resource, newest first. A resource that has been deleted still has them."""
        self.caller.require(namespace, "read")
        return paginate(request, revisions.of(self.kind, namespace, name), ["-number"], revisions.render)


class Rollback(_OfOneResource):
    def post(self, request: Request, name: str, namespace: str = "") -> Json:
        """Apply an earlier revision, which makes a new one. It takes `If-Match` as a PUT does."""
        to = RollbackRequest.parse(request.data).to
        with self.if_match(namespace, name) as dry_run:
            applied = resources.roll_back(self.caller, self.kind, namespace, name, to, dry_run)
        return {"items": [resources.render(applied.row)], "changes": [applied.change]}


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
    history = extend_schema_view(get=documented(f"list{kind.name}Revisions", page_of=wire.Revision, tag=tag))(
        type(f"{kind.name}History", (History,), {"kind": kind})
    )
    rollback = extend_schema_view(
        post=documented(f"rollBack{kind.name}", body=RollbackRequest, returns=ApplyResult, query=query, tag=tag)
    )(type(f"{kind.name}Rollback", (Rollback,), {"kind": kind}))
    base = f"api/namespaces/<str:namespace>/{kind.plural}" if kind.namespaced else f"api/{kind.plural}"
    one = f"{base}/<str:name>"
    views = {base: collection, one: item, f"{one}/revisions": history, f"{one}/rollback": rollback}
    return [route(path, view) for path, view in views.items()]


def _etag(revision: int) -> dict[str, str]:
    return {"ETag": f'"{revision}"'}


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
