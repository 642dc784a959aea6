"""This module writes a resource as YAML for the editor, and checks the text that comes back."""

from dataclasses import dataclass, field
from typing import Literal

from apps.registry import resources
from apps.registry.models import Origin, Resource
from ctxmesh import yamltext
from ctxmesh.errors import Fault, Refusal
from ctxmesh.manifests import Document, Unreadable, read
from ctxmesh.resources import conditions, manifests
from ctxmesh.resources.manifests import Manifest
from ctxmesh.roles import Caller

Severity = Literal["malformed", "unsound", "warning"]


@dataclass(frozen=True, order=True)
class Finding:
    """A fault or a warning, with the line that it is on."""

    line: int
    severity: Severity
    path: str
    message: str


@dataclass
class Review:
    """What applying the editor's text would do, and what is wrong with it."""

    manifests: list[Manifest] = field(default_factory=list)
    findings: list[Finding] = field(default_factory=list)
    replaced: list[Resource] = field(default_factory=list)
    broken: list[Resource] = field(default_factory=list)
    """Other resources, which are sound now and would not be."""

    @property
    def is_malformed(self) -> bool:
        return any(finding.severity == "malformed" for finding in self.findings)


def review(caller: Caller, text: str, namespace: str) -> Review:
    """Check the text as an apply would, without storing it. It takes no lock, so it can follow the typing."""
    result, documents = Review(), []
    try:
        documents = read(text.encode())
    except Unreadable as unreadable:
        return Review(findings=[Finding(unreadable.line, "malformed", "", unreadable.cause)])
    if not documents:
        return Review(findings=[Finding(1, "malformed", "", "there is no manifest here")])
    for document in documents:
        try:
            manifest = manifests.parse(document.value, namespace)
            caller.require(manifest.namespace, "edit")
            result.manifests.append(manifest)
        except Refusal as refusal:
            result.findings += _refused(document, refusal, "namespace")
    if not result.findings:
        pairs = list(zip(documents, result.manifests, strict=True))
        for index, fault in manifests.contradictions(result.manifests):
            result.findings.append(_finding(documents[index], "malformed", fault))
        for name in {manifest.namespace for manifest in result.manifests}:
            _judge(name, [pair for pair in pairs if pair[1].namespace == name], result)
    result.findings.sort()
    return result


def _judge(namespace: str, parsed: list[tuple[Document, Manifest]], result: Review) -> None:
    stored = resources.rows_by_key(namespace)
    edited = {(manifest.kind.name, manifest.name) for _, manifest in parsed}
    verdicts = resources.judge(namespace, stored, [manifest for _, manifest in parsed])
    for document, manifest in parsed:
        try:
            if row := stored.get((manifest.kind.name, manifest.name)):
                resources.require_replaceable(row, manifest, Origin.API)
        except Refusal as refusal:
            result.findings += _refused(document, refusal, "name")
        verdict = verdicts[manifest.kind.name, manifest.name]
        result.findings += [_finding(document, "unsound", fault) for fault in verdict.faults]
        result.findings += [
            _finding(document, "warning", Fault(advice.path, f"{advice.message} ({advice.code})"))
            for advice in verdict.warnings
        ]
    for key, row in stored.items():
        if key in edited:
            result.replaced.append(row)
        elif key in verdicts and verdicts[key].faults and not conditions.fault_in(row.status):
            result.broken.append(row)


def _refused(document: Document, refusal: Refusal, metadata_key: str) -> list[Finding]:
    """Return a refusal's faults. One that has none is about the given field of the metadata."""
    faults = refusal.faults or [Fault(("metadata", metadata_key), refusal.message)]
    return [_finding(document, "malformed", fault) for fault in faults]


def _finding(document: Document, severity: Severity, fault: Fault) -> Finding:
    return Finding(document.line(fault.path), severity, fault.where, fault.message)


def text_of(row: Resource) -> str:
    """Return the resource as YAML, with only what its author wrote."""
    return yamltext.dumps(row.manifest)
