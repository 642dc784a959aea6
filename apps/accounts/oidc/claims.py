"""Checking a JWT of the issuer, and reading what it says of its user."""

import time
from contextlib import suppress
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import TypeGuard

import jwt
from django.conf import settings

from apps.accounts import tokens
from apps.accounts.oidc import discovery
from apps.accounts.oidc.discovery import ALGORITHMS, Discovered
from ctxmesh.errors import Refusal
from ctxmesh.jsontext import Json

SKEW_SECONDS = 60
"""How far the issuer's clock may be ahead. It excuses a token that is early, never one that has expired."""
MAX_SUBJECT_LENGTH = 255
MAX_LIFE_SECONDS = 100 * 365 * 24 * 3600
"""A later expiry counts as this one, which a `datetime` can hold."""


@dataclass(frozen=True)
class Claims:
    subject: str
    issued_at: datetime
    expires_at: datetime
    raw: dict[str, Json]

    @property
    def is_dated(self) -> bool:
        """Whether the token says when it was issued. One that does not counts as new at every request."""
        return _is_time(self.raw.get("iat"))


def is_from_issuer(token: str) -> bool:
    """Tell whether the token says that the configured issuer made it. Nothing is verified yet."""
    if settings.OIDC_ISSUER and token.isascii():
        with suppress(jwt.PyJWTError):
            return bool(jwt.decode(token, options={"verify_signature": False}).get("iss") == settings.OIDC_ISSUER)
    return False


def verify(token: str, audience: str) -> Claims:
    """Return the claims of a token that the issuer signed for this audience and that is valid now, or refuse."""
    try:
        raw = _decode(token, audience)
    except jwt.InvalidAudienceError:
        raise _refusal(f"its audience is not {audience!r}") from None
    except jwt.MissingRequiredClaimError as error:
        raise _refusal(f"it has no `{error.claim}` claim") from None
    except jwt.ImmatureSignatureError:
        raise _refusal("it is not valid yet") from None
    except (jwt.PyJWTError, OverflowError):
        raise _refusal("it is malformed") from None
    now, subject, expires, issued = time.time(), raw["sub"], raw["exp"], raw.get("iat")
    if not (0 < len(subject) <= MAX_SUBJECT_LENGTH and subject.isprintable() and _is_time(expires)):
        raise _refusal("its `sub` or its `exp` is malformed")
    expires_at = datetime.fromtimestamp(min(expires, now + MAX_LIFE_SECONDS), UTC)
    if expires <= now:
        raise tokens.expired(expires_at)
    return Claims(subject, datetime.fromtimestamp(min(issued, now) if _is_time(issued) else now, UTC), expires_at, raw)


def groups_in(raw: dict[str, Json]) -> list[str]:
    """Return the user's groups. Some issuers send a single group as a string."""
    groups = raw.get(settings.OIDC_GROUPS_CLAIM)
    return [each for each in (groups if isinstance(groups, list) else [groups]) if isinstance(each, str)]


def scopes_in(raw: dict[str, Json]) -> list[str]:
    """Return the scopes of RFC 9068's `scope` claim, or of `scp`, which some issuers send in its place."""
    given = raw.get("scope") or raw.get("scp")
    words = given.split() if isinstance(given, str) else given if isinstance(given, list) else []
    return tokens.well_formed_scopes(words)


def _decode(token: str, audience: str) -> dict[str, Json]:
    header, issuer = jwt.get_unverified_header(token), discovery.current()
    if header.get("alg") not in ALGORITHMS:
        raise _refusal(f"its algorithm is not one of {', '.join(ALGORITHMS)}")
    if (known := issuer.known) and (raw := _decode_with(known, header, token, audience)):
        return raw
    known = issuer.refresh()  # the issuer may have a new key
    if raw := _decode_with(known, header, token, audience):
        return raw
    if issuer.is_failing and not any(key.key_id == header.get("kid") for key in known.keys):
        raise discovery.unreachable()
    raise _refusal("none of the issuer's keys signed it")


def _decode_with(known: Discovered, header: dict[str, Json], token: str, audience: str) -> dict[str, Json] | None:
    """Return the claims, or None if none of these keys made the signature."""
    for key in known.keys:
        if key.algorithm_name == header["alg"] and header.get("kid") in (None, key.key_id):
            with suppress(jwt.InvalidSignatureError):
                return jwt.decode(
                    token,
                    key,
                    [key.algorithm_name],
                    {"require": ["iss", "aud", "sub", "exp"], "verify_exp": False, "enforce_minimum_key_length": True},
                    audience=audience,
                    issuer=settings.OIDC_ISSUER,
                    leeway=SKEW_SECONDS,
                )
    return None


def _is_time(value: Json) -> TypeGuard[float]:
    return type(value) in (int, float) and value >= 0


def _refusal(why: str) -> Refusal:
    return Refusal(401, "unauthenticated", f"The token is refused: {why}.")
