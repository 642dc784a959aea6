"""The specs that a run keeps for as long as it lasts."""

import hashlib
from collections.abc import Mapping
from functools import lru_cache
from threading import Lock

from cachetools import LRUCache
from django.db import transaction

from apps.runs.models import Pin
from ctxmesh.specs.workflow import WorkflowSpec
from ctxmesh.workflow.cel import Evaluator

INLINE = ""

_stored: LRUCache[str, bool] = LRUCache(10_000)
_lock = Lock()


class Pinned:
    def __init__(self, specs: Mapping[str, WorkflowSpec]) -> None:
        self.specs = specs
        self._evaluators: dict[str, Evaluator] = {}

    def evaluator(self, name: str) -> Evaluator:
        if name not in self._evaluators:
            self._evaluators[name] = Evaluator(self.specs[name], self.specs)
        return self._evaluators[name]


def store(specs: Mapping[str, WorkflowSpec]) -> str:
    names = " ".join(f"{name}={specs[name].fingerprint}" for name in sorted(specs))
    pin_id = hashlib.sha256(names.encode()).hexdigest()[:32]
    if pin_id not in _stored:
        pin = Pin(pin_id, {name: spec.written() for name, spec in specs.items()})
        Pin.objects.bulk_create([pin], ignore_conflicts=True)
        transaction.on_commit(lambda: _note_stored(pin_id))
    return pin_id


@lru_cache(maxsize=256)
def load(pin_id: str) -> Pinned:
    return Pinned({name: WorkflowSpec.model_validate(spec) for name, spec in Pin.objects.get(id=pin_id).specs.items()})


def _note_stored(pin_id: str) -> None:
    with _lock:
        _stored[pin_id] = True
