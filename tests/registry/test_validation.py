import pytest

from ctxmesh.resources.manifests import parse
from ctxmesh.resources.validation import review
from tests.support.manifests import agent, manifest, registry, team, workflow

STAFF = [registry(), agent("boss"), agent("a"), agent("b"), agent("guest", external=True), agent("far", registry="far")]


def verdict(*values):
    """The verdict on the last manifest."""
    return review([parse(value) for value in values])[-1]


def faults(*values):
    return {fault.where: fault.message for fault in verdict(*values).faults}


def seat(name, **fields):
    return {"name": name, "agentRef": name, **fields}


def boss(**fields):
    return {"agentRef": "boss", **fields}


def policy(pattern):
    return manifest("GuardrailPolicy", "pii", None, {"patternDenylist": [{"name": "key", "pattern": pattern}]})


@pytest.mark.parametrize(
    ("test", "members"),
    [
        ({"operator": "In", "values": ["x"]}, ["x"]),
        ({"operator": "NotIn", "values": ["x"]}, ["none", "y"]),
        ({"operator": "Exists"}, ["x", "y"]),
        ({"operator": "DoesNotExist"}, ["none"]),
    ],
)
def test_a_registry_selects_as_kubernetes_does_within_its_namespace(test, members):
    agents = [agent("x", registry="x"), agent("y", registry="y"), agent("none", registry=None)]
    foreign = agent("foreign", registry="x", namespace="other")
    selector = {"matchExpressions": [{"key": "registry", **test}]}
    assert verdict(*agents, foreign, registry(memberSelector=selector)).status["members"] == members


def test_an_agent_that_two_registries_select_stays_with_the_older():
    newer = verdict(registry("zeta"), agent("a", registry="zeta"), agent("b"), registry("alpha", memberSelector={}))
    assert (newer.reason, newer.status["members"]) == ("MultiRegistryConflict", ["b"])
    assert "'a'" in newer.faults[0].message


def test_a_registry_that_repeats_an_id_gets_no_members():
    newer = verdict(registry(), agent("a", registry="copy"), registry("copy", registryId="main"))
    assert (newer.reason, newer.status["members"]) == ("DuplicateRegistryId", [])


def test_roles_must_be_declared():
    assert "'auditor'" in faults(registry(roles=["auditor"]), agent("a", role="audtor"))["spec.role"]
    assert faults(registry(roles=["auditor"]), agent("a", role="auditor")) == {}
    rules = [{"from": "chief", "to": ["worker", "clerk"]}]
    assert faults(registry(rolePolicy=rules)).keys() == {"spec.rolePolicy[0].from", "spec.rolePolicy[0].to[1]"}


def test_all_of_an_agents_faults_are_named():
    servers = [{"name": "crm", "url": "http://crm"}] * 2
    broken = agent(
        "a",
        model={"routeRef": "none", "mcpServers": servers},
        guardrailPolicyRef="none",
        runtime={"outputSchema": {"type": "text"}},
    )
    assert faults(broken).keys() == {
        "spec.model.routeRef",
        "spec.model.mcpServers[1].name",
        "spec.guardrailPolicyRef",
        "spec.runtime.outputSchema.type",
    }


def test_a_bad_pattern_makes_the_policy_and_its_agents_unsound():
    assert list(faults(policy("(?=a)"))) == ["spec.patternDenylist[0].pattern"]
    assert list(faults(policy("(?=a)"), agent("a", guardrailPolicyRef="pii"))) == ["spec.guardrailPolicyRef"]
    assert faults(policy("a"), agent("a", guardrailPolicyRef="pii")) == {}


def test_a_namespace_stays_with_the_older_tenant():
    older, newer = (manifest("Tenant", name, None, {"namespaces": [name, "shared"]}) for name in "ba")
    assert list(faults(older, newer)) == ["spec.namespaces[1]"]


def test_one_resource_given_twice_must_say_the_same():
    assert faults(agent("a"), agent("a")) == {}
    assert "twice" in faults(agent("a"), agent("a", role="reviewer"))["metadata.name"]
    one, true = (agent("a", runtime={"outputSchema": {"const": each}}) for each in (1, True))
    assert "twice" in faults(one, true)["metadata.name"]


def test_the_checks_of_a_team_and_a_registry_stop_after_a_hundred_faults():
    unknown = [f"x{n}" for n in range(50)]
    roster = [seat(f"a{n}", delegateTo=unknown) for n in range(10)]
    rules = [{"from": "worker", "to": unknown}] * 10
    for resource in (team("crew", "boss", roster), registry(rolePolicy=rules)):
        assert 100 <= len(faults(resource)) < 150


@pytest.mark.parametrize(
    ("supervisor", "roster", "where", "words"),
    [
        (boss(delegateTo=["aa"]), ["a"], "supervisor.delegateTo[0]", "did you mean 'a'"),
        ("boss", [seat("a", transferTo=["b"])], "roster[0].transferTo[0]", "not in the team"),
        ("boss", ["far"], "roster[0].agentRef", "not a member"),
        ("nobody", ["a"], "supervisor.agentRef", "no AgentDeployment"),
        (boss(transferTo=["guest"]), ["guest"], "supervisor.transferTo[0]", "external"),
        ("boss", ["a", "a"], "roster[1].name", "roster[0]"),
        ("boss", [{"name": "boss", "agentRef": "a"}], "roster[0].name", "supervisor"),
        ("boss", [{"name": "w", "workflowRef": "none"}], "roster[0].workflowRef", "no Workflow"),
    ],
)
def test_an_unsound_team_names_its_fault(supervisor, roster, where, words):
    found = faults(*STAFF, team("t", supervisor, roster))
    assert list(found) == [f"spec.{where}"]
    assert words in found[f"spec.{where}"]


def test_a_workflow_of_the_teams_registry_takes_delegations_only():
    roster = [{"name": "w", "workflowRef": "flow"}]
    own, foreign = (workflow("flow", [{"name": "s", "agentRef": "a"}], registry=name) for name in ("main", "far"))
    assert faults(*STAFF, own, team("t", "boss", roster)) == {}
    assert list(faults(*STAFF, own, team("t", boss(transferTo=["w"]), roster))) == ["spec.supervisor.transferTo[0]"]
    assert list(faults(*STAFF, foreign, team("t", "boss", roster))) == ["spec.roster[0].workflowRef"]


def test_an_agent_supervises_one_team_at_most():
    assert "'one'" in faults(*STAFF, team("one", "boss", ["a"]), team("two", "boss", ["b"]))["spec.supervisor.agentRef"]


@pytest.mark.parametrize(
    ("supervisor", "roster", "codes"),
    [
        (boss(delegateTo=["a"]), ["a", "b"], ["unreachable_agent"]),
        (boss(delegateTo=["a"]), [seat("a", transferTo=["b"]), "b"], ["unreachable_agent"]),
        (boss(delegateTo=[], transferTo=["a"]), [seat("a", delegateTo=["b"]), "b"], []),
        (boss(delegateTo=["a"], transferTo=["a"]), ["a"], ["dual_listed"]),
        (boss(transferTo=["a"]), ["a"], []),
        (boss(transferTo=["a", "b"]), [seat("a", transferTo=["boss"]), seat("b", transferTo=["boss"])], []),
        (
            boss(transferTo=["a", "b"]),
            [seat("a", transferTo=["boss", "b"]), seat("b", transferTo=["boss", "a"])],
            ["transfer_mesh"],
        ),
        ("boss", ["picky"], ["call_denied"]),
    ],
)
def test_a_doubtful_team_is_sound_with_a_warning(supervisor, roster, codes):
    found = verdict(*STAFF, agent("picky", allowedCallers=["a"]), team("t", supervisor, roster))
    assert (found.faults, [advice.code for advice in found.warnings]) == ([], codes)
