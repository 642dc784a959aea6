"""The interpreter's `Host`: the run of a workflow or of a body, as one transaction sees it."""

from collections.abc import Callable, Hashable
from functools import partial
from typing import TypeVar, cast

from ctxmesh import jsontext
from ctxmesh.engine import budgets, checks, ids
from ctxmesh.engine.budgets import Limit
from ctxmesh.engine.pins import INLINE
from ctxmesh.engine.runs import Run
from ctxmesh.engine.transaction import MAX_INLINE_COST, UnitOfWork
from ctxmesh.engine.workflows.outputs import LiveOutputs
from ctxmesh.failures import Failure, FailureType
from ctxmesh.jsontext import Json
from ctxmesh.specs.workflow import Step
from ctxmesh.workflow.cel import Meter, NotCheap
from ctxmesh.workflow.host import Allowance, Enclosure
from ctxmesh.workflow.interpreter import Interpreter
from ctxmesh.workflow.progress import Checkpoint, OutputRef, Progress

T = TypeVar("T")

CHECKPOINT = "/checkpoint"
"""The key of the `Checkpoint` among what a retry reuses. No step can have this name."""
MAX_BYTES_IN_EVENT = 4096
_TOP = Enclosure()


def failure_of(child: Run) -> Failure | None:
    """Return how a child failed, as its workflow tells it."""
    failure = child.failure
    if failure and failure.node != child.step and child.kind != "body":
        return Failure(failure.type, f"In {child.label}, at step {failure.node}: {failure.message}", child.step)
    return failure


def shown_in_event(name: str, value: Json) -> dict[str, Json]:
    """Return the field with which an event shows a value that no run has, unless the value is large."""
    return {name: value} if len(jsontext.dumps(value)) <= MAX_BYTES_IN_EVENT else {}


class RunHost:
    def __init__(self, uow: UnitOfWork, run: Run) -> None:
        self.uow, self.run, self.outputs = uow, run, LiveOutputs(uow)
        self.pin, self._name = uow.pin(run), run.workflow_name or INLINE
        self.spec = self.pin.specs[self._name]
        self._enclosure = None if run.kind == "body" else _TOP

    @property
    def interpreter(self) -> Interpreter:
        return Interpreter(self.spec, self.pin.evaluator(self._name), cast(Progress, self.run.state), self)

    @property
    def step(self) -> Step:
        return self.spec.by_name[self.run.state["step"]]

    # The methods of `Host`, which documents them.

    @property
    def now(self) -> float:
        return self.uow.now.timestamp()

    @property
    def children(self) -> int:
        return self.run.children

    @property
    def open_children(self) -> int:
        return self.run.open_children

    @property
    def spawns(self) -> int:
        return self.run.spawns

    @property
    def max_fan_out(self) -> int:
        return budgets.max_fan_out(self.uow, self.run)

    @property
    def is_over_inline_cost(self) -> bool:
        return self.uow.cost >= MAX_INLINE_COST

    def jitter(self) -> float:
        return self.uow.env.random.random()

    def enclosure(self) -> Enclosure:
        """A body reads the progress of the runs above it, which stay at its owners until it ends."""
        if self._enclosure is None:
            parent = RunHost(self.uow, self.uow.get(self.run.lineage[-1]))
            around, owner, state = parent.enclosure(), parent.step, parent.run.state
            outputs = {name: partial(parent.output, ref) for name, ref in state["outputs"].items()}
            item = {owner.map.as_: partial(self.outputs.payload, self.run.id, "input")} if owner.map else {}
            error = state.get("error") or around.error
            self._enclosure = Enclosure(
                (owner, *around.owners), {**around.outputs, **outputs}, {**around.items, **item}, error
            )
        return self._enclosure

    def input(self) -> Json:
        bodies = len(self.enclosure().owners)
        return self.outputs.payload(self.run.lineage[-bodies] if bodies else self.run.id, "input")

    def input_of(self, position: int) -> Json:
        return self.uow.payload(ids.child_id(self.run.id, position), "input")

    def output(self, ref: OutputRef) -> Json:
        return self.outputs.read(self.run.id, ref)

    def keep(self, output: Json) -> OutputRef:
        return self.outputs.keep(output)

    def outputs_since(self, first: int) -> dict[int, Json]:
        return self.uow.outputs(self.run.id, first, self.run.children)

    def failures_since(self, first: int) -> dict[int, Failure]:
        children = self.uow.unsuccessful(self.run.id, first, self.run.children)
        return {item: failure for item, child in children.items() if (failure := failure_of(child))}

    def checkpoint(self) -> Checkpoint:
        return cast(Checkpoint, self.output(CHECKPOINT))

    def take_signal(self, step: Step) -> OutputRef | None:
        name = step.wait and step.wait.signal
        holders = (*map(self.uow.get, self.run.lineage), self.run)
        kept = [(run, each) for run in holders for each in run.state.get("signals", ()) if each["name"] == name]
        for holder, signal in sorted(kept, key=lambda each: each[1]["seq"]):
            payload = self.outputs.read(holder.id, signal["ref"])
            if not self.schema_error(step.output_schema, payload):  # otherwise it is meant for another step
                holder.state["signals"].remove(signal)
                return self.keep(payload)
        return None

    def schema_error(self, schema: Json, output: Json) -> str | None:
        return checks.schema_error(checks.mismatches(self.uow, schema, output, ("output",)))

    def cached(self, key: Hashable, compute: Callable[[], Json]) -> Json:
        return self.uow.cached((self.run.id, key), compute)

    def evaluate(self, key: Hashable, compute: Callable[[Meter], T], only_if_cheap: bool = False) -> T:
        # With the progress, the key stands for all that an expression can read.
        state = self.run.state
        key = self.run.id, key, state["visits"], jsontext.dumps([state["outputs"], state.get("error")])
        if key not in self.uow.computed:
            meter = Meter(only_cheap=True)
            try:
                return compute(meter)
            except NotCheap:
                if only_if_cheap:
                    raise
            finally:
                self.uow.cost += meter.spent
        self.uow.cost += MAX_INLINE_COST  # or a map would come back for its costly items one by one, from the first
        return self.uow.off_lock(key, lambda: compute(Meter()))

    def allowance(self) -> Allowance:
        return _allowance(budgets.tightest(self.uow, self.run))

    def spawns_left(self) -> Allowance:
        return _allowance(budgets.spawns_left(self.uow, self.run))

    def room_in_tenant(self) -> int:
        return budgets.room_in_tenant(self.uow).left

    def can_pause(self, step: Step) -> bool:
        steps = self.pin.version(self._name).steps_within(step.bodies)
        return any(each.wait or each.ask or each.gate for _, each in steps)

    def spend(self, spawns: int) -> None:
        budgets.spend(self.uow, self.run, spawns)

    def spend_free_work(self) -> int:
        state = next((run for run in map(self.uow.get, self.run.lineage) if run.kind == "workflow"), self.run).state
        spent: int = state.get("free_work", 0) + 1
        state["free_work"] = spent
        return spent

    def step_left(self, event: dict[str, Json]) -> None:
        if self.step.kind in ("value", "wait", "ask") and event.get("outputAt") is not None:
            event |= shown_in_event("output", self.output(event["outputAt"]))
        self.uow.emit(self.run, "step", event)


def _allowance(limit: Limit) -> Allowance:
    type = FailureType.PLATFORM_ERROR if limit.code == "caller_not_allowed" else FailureType.BUDGET_EXCEEDED
    return Allowance(limit.left, Failure(type, limit.message))
