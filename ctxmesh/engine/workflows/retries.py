"""Retrying a workflow: a fork from where it stopped, which reuses all that had succeeded, at any depth.

What it reuses is copied into the new run, so the old one may be pruned meanwhile. A run has at most one retry, and a
later request goes on from that one, since two retries of one run would each do what was left.
"""

import sys
from collections import defaultdict
from collections.abc import Iterable
from dataclasses import replace
from uuid import UUID

from ctxmesh.engine import ids
from ctxmesh.engine.outcomes import RunRequest
from ctxmesh.engine.runs import Run, RunContext
from ctxmesh.engine.store import Store, load_run
from ctxmesh.engine.transaction import Environment
from ctxmesh.engine.workflow_requests import context_of
from ctxmesh.engine.workflows import forks
from ctxmesh.engine.workflows.host import CHECKPOINT
from ctxmesh.engine.workflows.outputs import Outputs
from ctxmesh.errors import Refusal, not_found
from ctxmesh.failures import Status
from ctxmesh.jsontext import Json
from ctxmesh.roles import Caller
from ctxmesh.specs.workflow import Step
from ctxmesh.workflow.gates import Gate, gates_of
from ctxmesh.workflow.progress import Checkpoint, OutputRef


def latest_attempt(store: Store, caller: Caller, run_id: UUID) -> Run:
    """Return the last of the run and its retries. If that has an `error`, a new retry is to go on from it."""
    runs = {each.id: each for each in store.load_runs([run_id])}
    if (run := runs.get(run_id)) is None:
        raise not_found("The run")
    forks.require_workflow(run, "retried")
    if not run.error:
        message = f"Only a run that has ended without success can be retried: it is {run.status}."
        raise Refusal(409, "not_retryable", message)
    for above in map(runs.__getitem__, run.lineage):
        if _can_be_retried(above) and above.status != Status.SUCCEEDED:
            message = f"It is part of run {above.id}, which is {above.status}. A retry of that run would redo it too."
            raise Refusal(409, "not_retryable", message)
    while retried_as := context_of(run).get("retried_as"):
        retry = load_run(store, UUID(retried_as))
        if retry is None or not (caller.can_see_all(retry.namespace) or retry.user_id == caller.user_id):
            whose = "another user's" if retry else "no longer kept"
            raise Refusal(409, "not_retryable", f"It has been retried already, and that retry is {whose}.")
        run = retry
    return run


def _can_be_retried(run: Run) -> bool:
    """Tell whether anything could try the run again: a user, its workflow, or another delivery of its message."""
    return run.kind == "workflow" or (run.kind == "agent" and bool(run.parent_id or run.sender_id))


def link(source: Run, retry_id: UUID) -> None:
    """Note a retry on its old run, under that run's lock."""
    forks.link(source, retry_id)
    context_of(source)["retried_as"] = str(retry_id)


def request_for(env: Environment, caller: Caller, source: Run) -> RunRequest:
    """Return the request for a retry of a run that `latest_attempt` has given."""
    fork = forks.Fork(env, caller, source, latest=False)
    state, reused, skipped = _copy_tree(env, source, fork.gates_skipped(source.state["step"], _end_of(env, source)))
    request = fork.request(state, reused, skipped)
    return replace(request, context=request.context | RunContext(operation=source.operation_id))


def progress_of(env: Environment, run: Run) -> tuple[dict[str, Json], Json]:
    """Return the state and the reused outputs with which a workflow that an agent had delegated to goes on.

    It asks for no gate again. A retry of the workflow around the agent has done that, if there was one.
    """
    version = env.pin(run.pin_id).version(run.workflow)
    state, reused, skipped = _copy_tree(env, run, forks.gates_passed(env.store, run, version, _end_of(env, run)))
    return state | {"origin": forks.origin_of(state["origin"], skipped)}, reused


def _end_of(env: Environment, run: Run) -> forks.Arrival:
    # Every call of a tool counts as passed, since an agent that is tried again goes on from its last one.
    return replace(forks.arrivals(env, run)[run.state["step"]], seq=sys.maxsize)


def _copy_tree(env: Environment, top: Run, gates: Iterable[Gate]) -> tuple[dict[str, Json], Json, list[Gate]]:
    """Return the new run's state and reused outputs, and these gates together with those on all that it reuses."""
    copier = _Copier(env, top)
    state, reused = copier.copy(top)
    skipped = list(dict.fromkeys([*gates, *copier.gates()]))
    for nested in copier.nested_states:
        nested["origin"] = forks.origin_of(nested["origin"], skipped)
    return state, reused, skipped


class _Copier:
    """Makes the state and the reused outputs with which new runs go on where the old ones of one tree stopped."""

    def __init__(self, env: Environment, top: Run) -> None:
        self._env, self._store, self._outputs = env, env.store, Outputs(env.store)
        self._pin = env.pin(top.pin_id)
        self._passed: dict[str, set[str]] = defaultdict(set)
        """The steps, by workflow, that the new runs take as done."""
        self.nested_states: list[dict[str, Json]] = []

    def gates(self) -> list[Gate]:
        return [gate for name, steps in self._passed.items() for gate in gates_of(self._pin.version(name), steps)]

    def copy(self, run: Run) -> tuple[dict[str, Json], dict[str, Json]]:
        """Return the state and the reused outputs for one run."""
        old, version = run.state, self._pin.version(run.workflow_name)
        step, reused, error = version.spec.by_name[old["step"]], dict[str, Json](), self._last_caught(run)

        def reuse(key: str, ref: OutputRef | None) -> str | None:
            if ref is None:
                return None
            reused[key] = self._outputs.read(run.id, ref)
            return key

        state: dict[str, Json] = {key: old[key] for key in ("step", "entered", "visits", "revisits") if key in old}
        state |= {"phase": "enter", "error": error, "earlier_spawns": run.spawns + old.get("earlier_spawns", 0)}
        state["outputs"] = {name: reuse(name, ref) for name, ref in old["outputs"].items()}
        if "exports" in old:
            state["exports"] = {name: reuse(f"/exports/{name}", ref) for name, ref in old["exports"].items()}
        # A fork of the new run starts a loop afresh, without the iterations that are reused here.
        iterated = {step.name, *old["exports"]} if step.loop and "exports" in old else set()
        before = {name: ref for name, ref in state["outputs"].items() if name not in iterated}
        state["origin"] = {"step": step.name, "error": error, "outputs": before}
        if kept := old.get("signals"):
            refs = [reuse(f"/signals/{index}", each["ref"]) for index, each in enumerate(kept)]
            state["signals"] = [{**each, "seq": 0, "ref": ref} for each, ref in zip(kept, refs, strict=True)]
        passed = self._passed[version.name]
        passed |= set(old["entered"]) - {step.name}
        if old["phase"] == "succeeded" and "output" in old:
            state |= {"phase": "succeeded", "output": reuse("/output", old["output"])}
            passed.add(step.name)
        elif old["phase"] != "enter" or old.get("is_resumed"):
            checkpoint = reused[CHECKPOINT] = self._checkpoint(run, step)
            state["is_resumed"] = True
            for item, body in enumerate(version.layout.bodies_of(step.name)):
                done = checkpoint.get("done", {})
                if checkpoint.get("iterations") or (str(item) in done if step.parallel else done):
                    passed |= {each.name for each in body.steps}
        return state, reused

    def _last_caught(self, run: Run) -> Json:
        """Return the run's `error`. The first release stored over it the failure that ended the run."""
        if run.kind == "workflow" and run.state.get("error"):
            return forks.arrivals(self._env, run)[run.state["step"]].error
        return run.state.get("error")

    def _checkpoint(self, run: Run, step: Step) -> Checkpoint:
        """Return how far the run came within its last step. One that was itself a retry adds to what it was given."""
        state, first = run.state, run.state.get("first", 0)
        given: Checkpoint = self._outputs.read(run.id, CHECKPOINT) if state.get("is_resumed") else {}
        if state["phase"] == "enter" or first == run.children or (step.bodies and not state["index"]):
            return given
        if construct := step.map or step.parallel:
            outputs = {} if construct.completion == "any" else self._store.load_outputs(run.id, first, run.children)
            done = given.get("done", {}) | {str(item): output for item, output in outputs.items()}
            failed = {str(each.item): each for each in self._store.load_unsuccessful(run.id, first, run.children)}
            attempts = {item: each for item, each in given.get("attempts", {}).items() if item not in done}
            attempts |= {item: self._carry_over(child) for item, child in failed.items() if item not in done}
            return {"done": done, "attempts": attempts}
        last = load_run(self._store, ids.child_id(run.id, run.children - 1))
        if last is None or last.step != (step.body or step.name):
            return given
        finished = (last.item or 0) + (state["outputs"].get(step.name) == last.position)
        attempts = {str(last.item or 0): self._carry_over(last)} if last.error else {}
        return {"attempts": attempts, "iterations": finished if step.loop else 0}

    def _carry_over(self, child: Run) -> Json:
        attempt = {"run": str(child.id), "kind": child.kind}
        if child.kind == "agent":
            return attempt
        state, reused = self.copy(child)
        if child.kind == "workflow":
            self.nested_states.append(state)
        return {**attempt, "state": state, "reused": reused}
