"""This module defines the budget that workflows and teams set on their sub-runs."""

from pydantic import Field

from ctxmesh.shapes import Shape


class SpawnBudget(Shape):
    """Bounds on the sub-runs below one run, at any depth."""

    max_fan_out: int = Field(4, ge=1, le=1024)
    """The most children that one run may have at once."""
    max_spawn_depth: int = Field(3, ge=1, le=32)
    """The most levels of sub-runs."""
    max_total_spawns: int = Field(20, ge=1, le=100_000)
    """The most sub-runs in all, retries included."""
    max_tokens: int | None = Field(None, ge=1, le=10**15)
    """No new work starts once this many input and output tokens have been reported."""
    max_cost_usd: float | None = Field(None, gt=0, le=10**9)
    """No new work starts once this many US dollars have been spent. Under it, no model without a price is called."""
