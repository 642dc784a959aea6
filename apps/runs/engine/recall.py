"""A process's memory of values that never change, such as a run's input. It spares a map from reloading its list."""

from collections.abc import Hashable
from threading import Lock
from typing import NamedTuple

from cachetools import LRUCache

from ctxmesh import limits
from ctxmesh.jsontext import Json


class Recalled(NamedTuple):
    value: Json
    size: int


_SMALLEST = 16 * 1024  # what an entry is taken to weigh at least, which bounds their number
_cache: LRUCache[Hashable, Recalled] = LRUCache(16 * limits.PAYLOAD_BYTES, lambda each: max(each.size, _SMALLEST))
_lock = Lock()


def get(key: Hashable) -> Recalled | None:
    with _lock:
        return _cache.get(key)


def keep(values: dict[Hashable, Recalled]) -> None:
    with _lock:
        _cache.update({key: each for key, each in values.items() if max(each.size, _SMALLEST) <= _cache.maxsize})
