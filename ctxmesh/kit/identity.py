"""This module verifies a run token, which says who is asking, through which agents, and with what rights."""

from dataclasses import dataclass, field

import jwt
from jwt.types import Options

from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json
from ctxmesh.kit.replies import Unavailable

CLOCK_SKEW_SECONDS = 5


@dataclass(frozen=True)
class Identity:
    user: str
    scopes: frozenset[str]
    actors: tuple[str, ...]
    """The agents that act for the user, the latest first."""
    claims: dict[str, Json] = field(repr=False)

    @property
    def subject(self) -> str | None:
        """Return the user's `sub` at your OpenID Connect issuer, or None for a local user, whose name has no colon."""
        return self.user.partition(":")[2] or None


class Verifier:
    """A verifier of run tokens.

    It fetches the platform's keys on first use, and again when a token names a newer one.
    """

    def __init__(self, platform: str, audience: str) -> None:
        self._keys = jwt.PyJWKClient(f"{platform.rstrip('/')}/.well-known/jwks.json", timeout=5, cooldown_duration=0)
        self._audience = audience

    def verify(self, token: str) -> Identity:
        try:
            key = self._keys.get_signing_key_from_jwt(token)
            # `iat` is the platform's clock, and says nothing of whether the token still holds.
            options: Options = {"require": ["exp", "sub"], "verify_iat": False}
            claims = jwt.decode(token, key, ["ES256"], options, audience=self._audience, leeway=CLOCK_SKEW_SECONDS)
        except jwt.PyJWKClientConnectionError as error:
            raise Unavailable from error
        except jwt.PyJWTError as error:
            raise Refusal(401, "invalid_token", f"The run token is not valid for {self._audience}: {error}") from None
        actors, act = [], claims.get("act")
        while act:
            actors.append(act["sub"])
            act = act.get("act")
        return Identity(claims["sub"], frozenset(claims.get("scope", "").split()), tuple(actors), claims)
