"""Short ways to write a workflow's spec and to ask the compiler about it."""

from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.workflow.compiler import World, check_workflow

AGENTS = {"worker": "main", "stranger": "other", "loner": None}


def fields(**types):
    """An object's schema, from a type's name or a whole schema for each field."""
    properties = {name: {"type": kind} if isinstance(kind, str) else kind for name, kind in types.items()}
    return {"type": "object", "properties": properties}


def step(name, **rest):
    """It calls `worker` and gives `{n: integer}`, unless it is told otherwise or is a map or a loop."""
    calls = {} if rest.keys() & {"map", "loop", "workflowRef"} else {"agentRef": "worker"}
    return {"name": name, **calls, **({"outputSchema": fields(n="integer")} if calls else {}), **rest}


def spec(*steps, **rest):
    return WorkflowSpec.parse({"registryRef": "main", "steps": list(steps), **rest})


def check(*steps, workflows=None, **rest):
    return check_workflow("flow", spec(*steps, **rest), World({"main", "other"}, AGENTS, workflows or {}))


def faults(*steps, **rest):
    return [str(fault) for fault in check(*steps, **rest).faults]


def findings(*steps, **rest):
    """Every fault in full, and then every warning's code."""
    verdict = check(*steps, **rest)
    return [*map(str, verdict.faults), *(warning.code for warning in verdict.warnings)]
