import re

import pytest

from ctxmesh.errors import Refusal
from ctxmesh.manifests import read
from ctxmesh.resources import kinds
from ctxmesh.resources.manifests import parse
from tests.support.manifests import agent, manifest, registry, team
from tests.support.platform import ROOT


def faults(value):
    with pytest.raises(Refusal) as caught:
        parse(value)
    assert caught.value.status == 422
    return {fault.where: fault.message for fault in caught.value.faults}


def route(**provider):
    return manifest("ModelRoute", "r", None, {"providers": [{"apiBase": "http://m/v1", "model": "m", **provider}]})


def test_absent_blocks_resolve_to_their_defaults():
    assert parse(agent("a", runtime=None)).spec.runtime.tool_policy.deny == []
    assert parse(registry()).spec.guards.max_depth == 8
    assert parse(team("t", "a", ["b"])).spec.routing.max_transfers == 5
    assert parse(manifest("Tenant", "t", None, {"namespaces": []})).spec.quota.max_active_runs is None


def test_the_supervisor_delegates_to_the_whole_roster_unless_it_says_otherwise():
    members = parse(team("t", "boss", ["a", {"name": "w", "workflowRef": "flow"}])).spec.members
    assert [(seat.name, seat.agent, seat.workflow, seat.delegate_to) for seat in members.values()] == [
        ("boss", "boss", None, ("a", "w")),
        ("a", "a", None, ()),
        ("w", None, "flow", ()),
    ]
    assert parse(team("t", {"agentRef": "boss", "delegateTo": []}, ["a"])).spec.lead.delegate_to == ()


def test_a_quantity_may_be_written_as_a_number():
    limits = parse(agent("a", image="a", resources={"limits": {"cpu": 0.5, "memory": "1Gi"}})).spec.resources.limits
    assert limits == {"cpu": "0.5", "memory": "1Gi"}


def test_every_fault_of_form_is_named_at_once_with_the_likely_name():
    found = faults({**agent("Bad_Name", timeoutSecs=3, maxTurns="9"), "apiVersion": "v1"})
    assert found.keys() == {"apiVersion", "metadata.name", "spec.timeoutSecs", "spec.maxTurns"}
    assert "'timeoutSeconds'" in found["spec.timeoutSecs"]


def test_a_near_miss_of_a_kind_is_named():
    assert "'AgentDeployment'" in faults({**agent("a"), "kind": "AgentDeploymnet"})["kind"]


@pytest.mark.parametrize(
    ("value", "where"),
    [
        ([], ""),
        ({**agent("a"), "kind": ["x"]}, "kind"),
        ({**agent("a"), "spec": None}, "spec"),
        (agent("a\n", "http://a"), "metadata.name"),
        (agent("a", namespace=""), "metadata.namespace"),
        (agent("a", registry="x' || all()"), "metadata.labels.registry"),
        (agent("a", "http://a", image="b"), "spec"),
        (manifest("AgentDeployment", "a", None, {}), "spec"),
        (agent("a", image="b", scaling={"min": 3, "max": 2}), "spec.scaling"),
        (agent("a", image="b", env=[{"name": "A", "valueFrom": {}}]), "spec.env[0].valueFrom"),
        (agent("a", scopes=["two words"]), "spec.scopes[0]"),
        (agent("a", description="\ud800"), "spec.description"),
        (
            registry(memberSelector={"matchExpressions": [{"key": "a", "operator": "In"}]}),
            "spec.memberSelector.matchExpressions[0]",
        ),
        (team("t", "a", [{"name": "b"}]), "spec.roster[0]"),
        (team("t", "a", [f"a{n}" for n in range(65)]), "spec.roster"),
        *((route(secretRef=name), "spec.providers[0].secretRef") for name in ("..", "../other/key", "/etc/passwd")),
        *((route(**each), "spec.providers[0]") for each in ({"apiBase": None}, {"model": None})),
        (route(provider="azure", apiBase=None), "spec.providers[0]"),
        (route(provider="anthropic", api="chat"), "spec.providers[0]"),
        *((route(headers={name: "x"}), "spec.providers[0].headers") for name in ("Authorization", "HOST")),
        (route(headers={"Team": "a\r\nb"}), "spec.providers[0].headers.Team"),
        (route(settings={"extraBody": {"stream": False}}), "spec.providers[0].settings.extraBody"),
        *(
            (agent("a", url), "spec.endpoint")
            for url in ("file:///etc", "host:80", "http://", "http://a:x", "http://[", "http://a/\r\n", "http://u:p@a")
        ),
    ],
)
def test_a_malformed_manifest_is_refused_at_the_right_path(value, where):
    assert list(faults(value)) == [where]


def test_what_kubectl_exports_parses_as_the_clean_manifest():
    exported = {**agent("a"), "status": {"conditions": []}}
    exported["metadata"] |= {
        "uid": "1",
        "resourceVersion": "7",
        "managedFields": [{}],
        "creationTimestamp": None,
        "annotations": {"kubectl.kubernetes.io/last-applied-configuration": "{}"},
    }
    assert parse(exported) == parse(agent("a"))


def test_a_manifest_past_the_size_limit_is_refused():
    with pytest.raises(Refusal, match="1 MiB") as caught:
        parse(agent("a", runtime={"outputSchema": {"title": "x" * 2**20}}))
    assert caught.value.status == 413


@pytest.mark.parametrize("kind", kinds.ALL, ids=lambda kind: kind.name)
def test_every_field_of_every_kind_is_described(kind):
    schema = kind.spec.model_json_schema()
    shapes = [schema, *schema.get("$defs", {}).values()]
    bare = [
        name for shape in shapes for name, field in shape.get("properties", {}).items() if "description" not in field
    ]
    assert bare == []


@pytest.mark.parametrize("page", ["resources.md", "guardrails.md"])
def test_the_manifests_in_the_docs_are_well_formed(page):
    examples = re.findall(r"```yaml\n(apiVersion.*?)```", (ROOT / "docs" / page).read_text(), re.DOTALL)
    assert [parse(document.value) for example in examples for document in read(example.encode())]
