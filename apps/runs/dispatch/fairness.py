"""How the fleet's slots are shared between namespaces. Pure arithmetic."""

from collections.abc import Mapping, Sequence
from typing import NamedTuple


class SlotUsage(NamedTuple):
    """One worker's slots, and how many of them each namespace holds."""

    slots: int
    busy: Mapping[str, int]
    valid_until: float


def reserve(slots: int) -> int:
    """Tasks beyond a worker's slots. A flood cannot take them, so another namespace's run starts at once."""
    return max(2, slots // 8)


def guarantee(slots: int) -> int:
    """What a namespace may hold of a worker even when it is full."""
    return max(1, reserve(slots) // 4) if slots else 0


def may_take_slot(slots: int, busy: Mapping[str, int], namespace: str) -> bool:
    return sum(busy.values()) < slots or busy.get(namespace, 0) < guarantee(slots)


def held(fleet: Sequence[SlotUsage], namespace: str) -> int:
    return sum(worker.busy.get(namespace, 0) for worker in fleet)


def room(fleet: Sequence[SlotUsage], in_broker: Mapping[str, int], namespace: str, bound: int) -> int:
    """How many more messages a namespace may put in the broker: at most `bound`, and no more than can be taken."""
    waiting = in_broker.get(namespace, 0)
    free = sum(max(0, worker.slots - sum(worker.busy.values())) for worker in fleet) - sum(in_broker.values())
    guaranteed = sum(guarantee(worker.slots) for worker in fleet) - held(fleet, namespace) - waiting
    return max(0, min(bound - waiting, max(free, guaranteed)))
