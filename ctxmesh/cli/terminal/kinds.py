"""What people may call a kind of resource on the command line."""

import click

from ctxmesh.errors import did_you_mean

_NAMES = {
    "agentdeployments": ("agent", "agentdeployment", "agents"),
    "agentregistries": ("registry", "agentregistry", "registries", "ar"),
    "agentteams": ("team", "agentteam", "teams", "at"),
    "workflows": ("workflow", "wf"),
    "modelroutes": ("modelroute", "route", "routes", "mr"),
    "guardrailpolicies": ("guardrailpolicy", "guardrail", "guardrails", "gp"),
    "tenants": ("tenant", "tn"),
    "runs": ("run",),
    "conversations": ("conversation",),
}
_PLURALS = {name: plural for plural, names in _NAMES.items() for name in (plural, *names)}

RESOURCES = tuple(plural for plural in _NAMES if plural not in ("runs", "conversations"))


def plural(kind: str) -> str:
    if kind.lower() not in _PLURALS:
        hint = did_you_mean(kind, _PLURALS) or f". The kinds are {', '.join(_NAMES)}"
        raise click.UsageError(f"Unknown kind {kind!r}{hint}")
    return _PLURALS[kind.lower()]


def target(reference: str, *plurals: str) -> tuple[str, str]:
    """Return the plural and the name in `workflow/refund`, whose kind must be one of `plurals`."""
    kind, _, name = reference.partition("/")
    if not name or plural(kind) not in plurals:
        expected = " or ".join(f"{_NAMES[each][0]}/NAME" for each in plurals)
        raise click.UsageError(f"Expected {expected}, not {reference!r}.")
    return plural(kind), name


def resource(kind: str, name: str | None) -> tuple[str, str]:
    """Return the plural and the name of one resource, given as `KIND NAME` or as `KIND/NAME`."""
    if name is None:
        kind, _, name = kind.partition("/")
    if not name or plural(kind) not in RESOURCES:
        raise click.UsageError("Name a resource by its kind and its name, as in `workflow refund`.")
    return plural(kind), name
