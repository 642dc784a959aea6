"""What the parts of the reference interpreter say of a run."""

from typing import Any, NamedTuple


class Diverged(Exception):
    """The platform did something other than the reference."""


class CutShort(Exception):
    """The reference would go on, with this many more sub-runs, but the run did not."""

    def __init__(self, spawns=0):
        self.spawns = spawns


class Result(NamedTuple):
    output: Any = None
    error: str | None = None
    node: str | None = None
    handed_to: str | None = None


UNFINISHED, OUT_OF_BUDGET = "unfinished", Result(error="budget_exceeded")


def expect(what, actual, expected):
    if actual != expected:
        raise Diverged(f"{what} is {actual!r}, and should be {expected!r}")


def result_of(evidence, run):
    if run["error"]:
        return Result(error=run["error"]["type"], node=run["error"]["node"])
    successor = run["handoffToRunId"] and evidence.runs[run["handoffToRunId"]]["agent"]
    return Result(run["output"], handed_to=successor)


def has_no_room(evidence, run, spawns):
    """A budget only ever shrinks, so one that refused these is still too small for them."""
    for owner in evidence.lineage(run):
        if budget := evidence.world.budget(owner):
            levels, spent = 1 + run["spawnDepth"] - owner["spawnDepth"], len(evidence.sub_runs(owner))
            if levels > budget["maxSpawnDepth"] or spent + spawns > budget["maxTotalSpawns"]:
                return True
    return False
