"""A run token says who a call is on behalf of, through which agents, and with what scopes."""

import math
from collections.abc import Sequence

from apps.accounts import keys
from ctxmesh.engine.agent_requests import path_through, scopes_of
from ctxmesh.engine.agents.invocation import Invocation
from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json
from ctxmesh.specs.catalog import Catalog
from ctxmesh.specs.registry import RegistrySpec


def registry_id(catalog: Catalog, agent: str) -> str | None:
    name = catalog.registry_of(agent)
    return name and (catalog.all(RegistrySpec)[name].registry_id or name)


def claims(call: Invocation) -> dict[str, Json]:
    run = call.run
    return {
        "sub": run.username,
        "aud": f"{run.namespace}/{call.agent}",
        "act": actors(run.namespace, path_through(run)),
        "registry": registry_id(call.catalog, call.agent),
        "scope": " ".join(scopes_of(call.catalog, run)),
        "run": str(run.id),
        "call": call.key,
        "exp": math.ceil(call.until),
    }


def run_token(call: Invocation) -> str:
    return keys.sign(claims(call))


def verify(token: str) -> dict[str, Json]:
    """Verify a token that was given to an agent, and return its claims. One for an MCP server has another audience."""
    claims = keys.verify(token)
    if "call" not in claims or claims.get("aud") != claims["act"]["sub"]:
        raise Refusal(401, "unauthenticated", "The token was not issued to an agent, so it opens nothing here.")
    return claims


def path_in(act: Json) -> list[str]:
    """Return the agents' names from an `act` claim, first actor first. It is the inverse of `actors`."""
    return [*path_in(act.get("act")), act["sub"].partition("/")[2]] if act else []


def actors(namespace: str, path: Sequence[str]) -> Json:
    """Return the `act` claim for a path, nested as in RFC 8693 with the present actor outermost."""
    act: Json = None
    for agent in path:
        act = {"sub": f"{namespace}/{agent}", **({"act": act} if act else {})}
    return act
