"""Reading the outputs that a workflow's run, or a body's, refers to."""

from functools import cache
from uuid import UUID

from ctxmesh.engine import ids
from ctxmesh.engine.runs import PayloadName
from ctxmesh.engine.store import Store
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.jsontext import Json
from ctxmesh.workflow.progress import OutputRef


class Outputs:
    """The outputs in a store. None of them ever changes, so reading them needs no lock."""

    def __init__(self, store: Store) -> None:
        self._store = store
        self._reused = cache(lambda run_id: store.load_payload(run_id, "reused"))

    def read(self, run_id: UUID, ref: OutputRef) -> Json:
        """Return what one of this run's references stands for, such as the `outputAt` of a `step` event."""
        if isinstance(ref, str):
            return self.payload(run_id, "reused")[ref]
        if isinstance(ref, int):
            return self.payload(ids.child_id(run_id, ref), "output")
        if isinstance(ref, list):
            return self.items(run_id, *ref)
        if "body" in ref:
            return self.read(ids.child_id(run_id, ref["body"]), ref["at"])
        return self.value(UUID(ref["value"]))

    def payload(self, run_id: UUID, name: PayloadName) -> Json:
        return self._reused(run_id) if name == "reused" else self._store.load_payload(run_id, name)

    def items(self, run_id: UUID, first: int, end: int) -> Json:
        return [output for _, output in sorted(self._store.load_outputs(run_id, first, end).items())]

    def value(self, value_id: UUID) -> Json:
        return self._store.load_value(value_id)


class LiveOutputs(Outputs):
    """The outputs as a transaction sees them, with those that it has yet to save. A process caches them."""

    def __init__(self, uow: UnitOfWork) -> None:
        self._uow = uow

    def payload(self, run_id: UUID, name: PayloadName) -> Json:
        return self._uow.cached((run_id, name), lambda: self._uow.payload(run_id, name))

    def items(self, run_id: UUID, first: int, end: int) -> Json:
        return self._uow.cached((run_id, first, end), lambda: list(self._uow.outputs(run_id, first, end).values()))

    def value(self, value_id: UUID) -> Json:
        return self._uow.value(value_id)

    def keep(self, value: Json) -> OutputRef:
        return {"value": self._uow.keep_value(value).hex}
