"""This module defines the spec of a Tenant."""

from pydantic import Field

from ctxmesh.shapes import Name, Shape


class Quota(Shape):
    """Ceilings above every budget. One that is left out does not bind."""

    max_active_runs: int | None = Field(None, ge=0, le=10**9)
    """The most unfinished runs in all of the tenant's namespaces."""
    max_spawns_per_run: int | None = Field(None, ge=0, le=10**9)
    """The most sub-runs below one root run."""


class TenantSpec(Shape):
    """Namespaces that share a quota."""

    namespaces: list[Name] = Field(max_length=1000)
    """A namespace belongs to one tenant at most."""
    quota: Quota = Quota()
    """Its ceilings."""
