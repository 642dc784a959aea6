"""This module finds the agent behind a run token, and acts for it.

All that is known of it comes from the token and the run.
"""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Self, TypeVar
from uuid import UUID

from apps.accounts import ratelimit
from apps.agents import run_tokens
from apps.runs.runtime import engine
from ctxmesh.engine.mesh.senders import Actor, Sender, call_is_over, too_large
from ctxmesh.engine.runs import Run
from ctxmesh.engine.store import Gone
from ctxmesh.engine.transaction import UnitOfWork
from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json

T = TypeVar("T")


@dataclass(frozen=True)
class HopRequest:
    """What a launcher asks for on its agent's behalf."""

    token: str
    target: str
    mode: str = "sync"
    launcher: str | None = None
    """The agent that the launcher stands beside."""
    occurrence: int = 1


@dataclass(frozen=True)
class TokenHolder(Sender):
    """A sender, with the claims of the run token that it showed."""

    claims: dict[str, Json]

    @classmethod
    def of(cls, uow: UnitOfWork, run: Run, claims: dict[str, Json], request: HopRequest) -> Self:
        hop = claims.get("hop", {})
        path, scopes = run_tokens.path_in(claims["act"]), claims["scope"].split()
        actor = Actor(path, scopes, (hop or claims)["call"], hop.get("depth"), hop.get("operation"))
        return cls(uow, run, actor, request.target, request.mode, request.occurrence, claims)


def as_sender(request: HopRequest, action: Callable[[TokenHolder], T]) -> T:
    """Act for the sender under its stream's lock, if the call that its token came with is still open."""
    claims = run_tokens.verify(request.token)
    if request.launcher not in (None, claims["aud"]):
        message = f"The run token is for {claims['aud']}, but this is the launcher of {request.launcher}."
        raise Refusal(401, "unauthenticated", message)

    def locked(uow: UnitOfWork, run: Run) -> T:
        sender = TokenHolder.of(uow, run, claims, request)
        sender.require_open_call()
        return action(sender)

    try:
        return engine.on_run(UUID(claims["run"]), locked)
    except Gone:
        raise call_is_over() from None


def send(request: HopRequest, action: Callable[[TokenHolder], T]) -> T:
    """Act like `as_sender`, but commit a refusal by the action as an event before raising it."""

    def noting_refusal(sender: TokenHolder) -> T | Refusal:
        if isinstance(result := sender.attempt(action), Refusal):
            ratelimit.spend(request.token)  # a refusal spends no hop, so only this bounds their events
        return result

    if isinstance(result := as_sender(request, noting_refusal), Refusal):
        raise result
    return result


def refuse_oversized(request: HopRequest) -> None:
    def refuse(sender: Sender) -> None:
        raise too_large()

    send(request, refuse)
