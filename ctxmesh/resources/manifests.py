"""This module checks a submitted document for its form. Whether it is sound is for `validation` to say."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from typing import Annotated, Any, Literal, TypeVar

from pydantic import Field, field_validator

from ctxmesh import jsontext, limits
from ctxmesh.errors import Fault, Path, Refusal, did_you_mean, invalid
from ctxmesh.jsontext import Json, canonical
from ctxmesh.manifests import Document
from ctxmesh.resources import kinds
from ctxmesh.resources.kinds import Kind
from ctxmesh.shapes import Name, Shape, without_unset
from ctxmesh.specs.catalog import Entry
from ctxmesh.specs.text import LabelKey, LabelValue

API_VERSION = "agents.ctxmesh.ai/v1beta1"

S = TypeVar("S", bound=Shape)

SERVER_SET = {
    "creationTimestamp",
    "deletionGracePeriodSeconds",
    "deletionTimestamp",
    "finalizers",
    "generation",
    "managedFields",
    "ownerReferences",
    "resourceVersion",
    "selfLink",
    "uid",
}
_KUBECTL_NOTE = "kubectl.kubernetes.io/last-applied-configuration"


class Metadata(Shape):
    name: Name
    """Unique among the namespace's resources of this kind."""
    namespace: Name | None = None
    """By default, `default`. A Tenant has none."""
    labels: dict[LabelKey, LabelValue] = Field({}, max_length=256)
    """Registries select their members by these."""
    annotations: dict[LabelKey, Annotated[str, Field(max_length=256 * 1024)]] = Field({}, max_length=256)
    """Notes of your own."""

    @field_validator("annotations")
    @classmethod
    def _fit_in_kubernetes(cls, annotations: dict[str, str]) -> dict[str, str]:
        """Bound the annotations' size. Kubernetes takes 256 KiB, and the mirror adds one of its own."""
        notes = "".join(key + note for key, note in annotations.items() if key != _KUBECTL_NOTE)
        if len(notes.encode(errors="surrogatepass")) > 255 * 1024:
            raise ValueError("should take at most 255 KiB in all")
        return annotations


class ManifestHeader(Shape):
    """What all manifests have in common."""

    api_version: Literal["agents.ctxmesh.ai/v1beta1"]
    kind: str
    metadata: Metadata
    spec: dict[str, Any]
    status: Any = None
    """Set by the server, and ignored in a submitted manifest."""


@dataclass(frozen=True)
class Manifest:
    kind: Kind
    namespace: str
    """The namespace is the empty string for a kind that has none."""
    name: str
    labels: dict[str, str]
    annotations: dict[str, str]
    spec: Shape
    written: Json
    """The spec as its author wrote it, less the nulls that stand for a field left out."""

    def __str__(self) -> str:
        return f"{self.kind.name}/{self.name}"

    @property
    def key(self) -> tuple[str, str, str]:
        return self.namespace, self.kind.name, self.name

    def entry(self) -> Entry:
        return Entry(self.kind.name, self.name, self.spec, self.labels)

    def as_json(self) -> Json:
        metadata = {"name": self.name, "namespace": self.namespace, "labels": self.labels}
        return authored(self.kind.name, {**metadata, "annotations": self.annotations}, self.written)


def authored(kind: str, metadata: Mapping[str, Json], spec: Json) -> Json:
    """Return a manifest with only what its author wrote: none of the server's fields, and no empty metadata."""
    written = {key: metadata[key] for key in ("name", "namespace", "labels", "annotations") if metadata.get(key)}
    return {"apiVersion": API_VERSION, "kind": kind, "metadata": written, "spec": spec}


def parse(value: Json, default_namespace: str = "default") -> Manifest:
    """Return the manifest, or refuse with every fault of its form. Paths start at the manifest's root."""
    if not isinstance(value, dict):
        raise invalid("The manifest is malformed", [Fault((), "should be an object with a kind and a spec")])
    if len(jsontext.dumps(value)) > limits.MANIFEST_BYTES:
        message = f"The manifest is larger than the limit of {limits.in_words(limits.MANIFEST_BYTES)}."
        raise Refusal(413, "too_large", message, [Fault((), message)])

    faults: list[Fault] = []
    header = _collect(ManifestHeader, _without_server_fields(value), (), faults)
    kind = spec = None
    if isinstance(kind_name := value.get("kind"), str) and (kind := kinds.BY_NAME.get(kind_name)) is None:
        names = [each.name for each in kinds.ALL]
        hint = did_you_mean(kind_name, names) or f"; the kinds are {', '.join(names)}"
        faults.append(Fault(("kind",), f"unknown kind {kind_name[:63]!r}{hint}"))
    if kind and isinstance(value.get("spec"), dict):
        spec = _collect(kind.spec, value["spec"], ("spec",), faults)
    if header is None or kind is None or spec is None:
        raise invalid(f"The {kind.name if kind else 'manifest'} is malformed", faults)

    metadata = header.metadata
    namespace = (metadata.namespace or default_namespace) if kind.namespaced else ""
    annotations = {key: note for key, note in metadata.annotations.items() if key != _KUBECTL_NOTE}
    return Manifest(
        kind, namespace, metadata.name, metadata.labels, annotations, spec, without_unset(spec, value["spec"])
    )


def parse_all(documents: Sequence[Document], default_namespace: str) -> list[tuple[Manifest, Document]]:
    """Return each resource of a user's files once, with its document, or refuse with the file and line of faults."""
    parsed: list[Manifest] = []
    faults: list[str] = []
    for document in documents:
        try:
            parsed.append(parse(document.value, default_namespace))
        except Refusal as refusal:
            faults += map(document.locate, refusal.faults)
    if faults := faults or [documents[index].locate(fault) for index, fault in contradictions(parsed)]:
        raise Refusal(422, "invalid", "\n".join(["The manifests are malformed.", *faults]))
    return list({pair[0].key: pair for pair in zip(parsed, documents, strict=True)}.values())


def contradictions(manifests: Sequence[Manifest]) -> Iterator[tuple[int, Fault]]:
    """Yield the position and the fault of each manifest that contradicts an earlier one about the same resource."""
    first: dict[tuple[str, str, str], Manifest] = {}
    for index, manifest in enumerate(manifests):
        earlier = first.setdefault(manifest.key, manifest)
        if earlier is not manifest and canonical(earlier.as_json()) != canonical(manifest.as_json()):
            yield index, Fault(("metadata", "name"), f"{manifest} is given twice, with different contents")


def _without_server_fields(value: dict[str, Json]) -> Json:
    metadata = value.get("metadata")
    if not isinstance(metadata, dict):
        return value
    return {**value, "metadata": {key: each for key, each in metadata.items() if key not in SERVER_SET}}


def _collect(shape: type[S], value: Json, at: Path, faults: list[Fault]) -> S | None:
    try:
        return shape.parse(value, at=at)
    except Refusal as refusal:
        faults += refusal.faults
        return None
