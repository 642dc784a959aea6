import pytest

from ctxmesh.workflow.compiler import World, check_workflow, referenced_workflows
from tests.support.compiling import AGENTS, faults, fields, spec, step


def calling(name):
    return spec(step("call", workflowRef=name))


@pytest.mark.parametrize(
    ("agent", "reason"),
    [
        ("wroker", ": there is no AgentDeployment 'wroker' in this namespace (did you mean 'worker'?)"),
        ("stranger", ", but of 'other'"),
        ("loner", "; give it labels that the registry's memberSelector matches"),
    ],
)
def test_an_agent_must_be_a_member_of_the_registry(agent, reason):
    expected = f"spec.steps[0].agentRef: agent {agent!r} is not a member of registry 'main'{reason}"
    assert faults(step("a", agentRef=agent)) == [expected]


def test_a_missing_registry_is_one_fault():
    assert faults(step("a"), registryRef="mian") == [
        "spec.registryRef: there is no AgentRegistry 'mian' in this namespace (did you mean 'main'?)"
    ]


def test_the_agent_of_a_map_is_not_used():
    assert faults(step("a", agentRef="nobody", map={"over": "[]", "do": "b"}), step("b")) == []


@pytest.mark.parametrize(
    ("workflows", "fault"),
    [
        ({}, "there is no Workflow 'child'"),
        ({"child": spec(step("a", agentRef="stranger"), registryRef="other")}, "belongs to registry 'other'"),
        ({"child": spec(step("a", next="x"))}, "workflow 'child', which is unsound (spec.steps[0].next: there is no"),
        ({"child": calling("leaf"), "leaf": spec(step("a", agentRef="loner"))}, "workflow 'leaf', which is unsound"),
        ({"child": calling("flow")}, "cycle of workflow references: child -> flow -> child"),
        ({"child": calling("leaf"), "leaf": calling("leaf")}, "cycle of workflow references: leaf -> leaf"),
    ],
)
def test_a_workflow_is_only_as_sound_as_those_that_it_runs(workflows, fault):
    sound = {"sound": spec(step("a"))}
    [found] = faults(
        step("a", workflowRef="child", next="b"), step("b", workflowRef="sound"), workflows=workflows | sound
    )
    assert found.startswith("spec.steps[0].workflowRef: ")
    assert fault in found


def test_a_step_runs_an_agent_or_a_workflow_but_not_both():
    [found] = faults(step("a", workflowRef="child", agentRef="worker"), workflows={"child": spec(step("a"))})
    assert "both agentRef and workflowRef" in found


def test_an_inline_spec_is_on_no_cycle():
    assert check_workflow(None, calling("flow"), World({"main"}, AGENTS, {"flow": spec(step("a"))})).faults == []


def test_references_are_followed_to_any_depth():
    workflows = {f"w{n}": calling(f"w{n + 1}") for n in range(1500)} | {"unused": calling("w0")}
    assert list(referenced_workflows(calling("w0"), workflows)) == [f"w{n}" for n in range(1500)]


def test_a_nested_workflows_output_is_checked_against_its_last_steps_as_they_are_now():
    def reading(field, last):
        child = spec(step("first", branches=[{"when": "true", "to": "last"}]), step("last", outputSchema=last))
        steps = step("sub", workflowRef="child", next="b"), step("b", input={"x": f"steps.sub.output.{field}"})
        return faults(*steps, workflows={"child": child})

    assert reading("n", fields(m="string")) == reading("m", fields(m="string")) == []
    assert "has no field 'm'" in reading("m", fields(other="string"))[0]
    assert "step 'sub', which pins no outputSchema" in reading("n", None)[0]
