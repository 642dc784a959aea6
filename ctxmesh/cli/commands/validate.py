"""Check manifests offline, and name each fault with its file and line."""

from dataclasses import asdict, dataclass
from functools import reduce
from operator import getitem
from pathlib import Path

import click

from ctxmesh.cli.terminal import files, options, printing
from ctxmesh.errors import Fault, Refusal
from ctxmesh.manifests import Document, Unreadable, read
from ctxmesh.resources import kinds, manifests, validation
from ctxmesh.resources.manifests import Manifest

HELP = f"""{__doc__} Exits with 1 on any fault.

A namespace whose AgentRegistry is among the files is taken to be there in full. In any other, a reference to
something outside the files is only noted.
"""

_REFERENCES: dict[str | int, str] = {
    "agentRef": "AgentDeployment",
    "guardrailPolicyRef": "GuardrailPolicy",
    "registryRef": "AgentRegistry",
    "routeRef": "ModelRoute",
    "workflowRef": "Workflow",
}


@dataclass(frozen=True, order=True)
class Finding:
    file: str
    line: int
    severity: str
    path: str
    message: str

    def __str__(self) -> str:
        return ": ".join(filter(None, (f"{self.file}:{self.line}", self.severity, self.path, self.message)))


@click.command(help=HELP)
@options.files()
@click.option("--strict", is_flag=True, help="Count every reference to something outside the files as a fault.")
@options.namespace
@options.output
def command(paths: tuple[Path, ...], strict: bool, namespace: str, output: str) -> None:
    parsed, findings = _parse(paths, namespace)
    if not parsed and not findings:
        raise files.nothing_in(paths)
    # What could not be parsed is absent from the review, and references to it must not look like further faults.
    complete = {each.namespace for _, each in parsed if not findings and (strict or each.kind is kinds.REGISTRY)}
    findings = sorted([*findings, *_review(parsed, complete)])

    errors = sum(each.severity == "error" for each in findings)
    if output != "text":
        printing.data({"valid": not errors, "findings": [asdict(each) for each in findings]}, output)
    else:
        for finding in findings:
            printing.say(str(finding))
        printing.say(
            f"Found {_count(errors, 'fault')}." if errors else f"No faults in {_count(len(parsed), 'manifest')}."
        )
    if errors:
        raise click.exceptions.Exit(1)


def _parse(paths: tuple[Path, ...], namespace: str) -> tuple[list[tuple[Document, Manifest]], list[Finding]]:
    documents, parsed, findings = [], [], []
    for data, name in files.contents(paths):
        try:
            documents += read(data, name)
        except Unreadable as unreadable:
            findings.append(Finding(name, unreadable.line, "error", "", unreadable.cause))
    for document in documents:
        try:
            parsed.append((document, manifests.parse(document.value, namespace)))
        except Refusal as refusal:
            findings += [_finding(document, "error", fault) for fault in refusal.faults]
    return parsed, findings


def _review(parsed: list[tuple[Document, Manifest]], complete: set[str]) -> list[Finding]:
    present = {each.key for _, each in parsed}
    findings = []
    for (document, manifest), verdict in zip(parsed, validation.review([each for _, each in parsed]), strict=True):
        for fault in verdict.faults:
            target = _referred_to(document, fault)
            if target and manifest.namespace not in complete and (manifest.namespace, *target) not in present:
                remark = Fault(fault.path, f"{'/'.join(target)} is not among these manifests, so it was not checked")
                findings.append(_finding(document, "note", remark))
            else:
                findings.append(_finding(document, "error", fault))
        for advice in verdict.warnings:
            findings.append(_finding(document, "warning", Fault(advice.path, f"{advice.message} ({advice.code})")))
    return findings


def _referred_to(document: Document, fault: Fault) -> tuple[str, str] | None:
    """Return the kind and the name referred to, if the fault is in a field that refers to another resource."""
    if not fault.path or fault.path[-1] not in _REFERENCES:
        return None
    *parents, field = fault.path
    name = reduce(getitem, parents, document.value).get(field)
    return (_REFERENCES[field], name) if isinstance(name, str) else None


def _finding(document: Document, severity: str, fault: Fault) -> Finding:
    return Finding(document.source, document.line(fault.path), severity, fault.where, fault.message)


def _count(number: int, noun: str) -> str:
    return f"{number} {noun}{'s' * (number != 1)}"
