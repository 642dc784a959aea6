"""The ES256 keys that sign run tokens and envelopes.

A private key is derived from the secret key and its row's salt. Rows made under another secret key are ignored, so
changing the secret key withdraws every key at once. `sign`, `verify` and `key_set` read the rows every few seconds:
on an event loop they then raise `SynchronousOnlyOperation`.
"""

import base64
import hashlib
import json
import secrets
import time
from dataclasses import dataclass
from datetime import timedelta
from functools import lru_cache
from typing import Literal

import jwt
from cryptography.hazmat.primitives.asymmetric import ec
from django.conf import settings
from django.db import transaction
from django.utils import timezone
from django.utils.crypto import salted_hmac
from jwt.algorithms import ECAlgorithm

from apps.accounts import audit
from apps.accounts.models import SigningKey
from ctxmesh.errors import Refusal, not_found
from ctxmesh.jsontext import Json

ALGORITHM = "ES256"
TOKEN_TYPE = "JWT"
LEEWAY_SECONDS = 30
"""How far `iat` is set back. Libraries refuse a token from the future, and a verifier's clock may be slow."""
REFRESH_SECONDS = 5
NOTICE_SECONDS = 600
"""How long a new key is published before it signs, so that those who cache the key set have it by then."""

# Every process derives the same first key, so that they need not agree on who makes it.
_FIRST_SALT = "first"
_P256_ORDER = 0xFFFFFFFF00000000FFFFFFFFFFFFFFFFBCE6FAADA7179E84F3B9CAC2FC632551

State = Literal["pending", "signing", "published", "retired"]


@dataclass(frozen=True)
class _Key:
    kid: str
    private: ec.EllipticCurvePrivateKey
    public: ec.EllipticCurvePublicKey
    jwk: Json


@dataclass(frozen=True)
class _Ring:
    signer: _Key
    published: dict[str, _Key]
    stale_at: float


_ring: _Ring | None = None


def sign(claims: dict[str, Json], typ: str = TOKEN_TYPE) -> str:
    """Sign the claims. A token also gets `iss`, `iat` and a `jti` of its own, as RFC 9068 has them."""
    if typ == TOKEN_TYPE:
        issued = int(time.time()) - LEEWAY_SECONDS
        claims = {**claims, "iss": settings.PUBLIC_URL, "iat": issued, "jti": secrets.token_urlsafe(16)}
    key = _current().signer
    return jwt.encode(claims, key.private, ALGORITHM, {"kid": key.kid, "typ": typ})


def verify(token: str, typ: str = TOKEN_TYPE) -> dict[str, Json]:
    """Return the claims of an unexpired token of this type that a published key signed. The caller checks `aud`."""
    try:
        header = jwt.get_unverified_header(token.encode(errors="replace"))
        key = _current().published.get(header.get("kid", ""))
        if key is None or header.get("typ") != typ:
            raise jwt.InvalidTokenError
        # `iat` is another machine's clock, which may be a moment ahead of this one's.
        return jwt.decode(
            token, key.public, [ALGORITHM], {"require": ["exp"], "verify_aud": False, "verify_iat": False}
        )
    except jwt.ExpiredSignatureError:
        raise Refusal(401, "unauthenticated", "The token has expired.") from None
    except jwt.InvalidTokenError:
        raise Refusal(401, "unauthenticated", "The token was not issued by this platform for this use.") from None


def key_set() -> Json:
    return {"keys": [key.jwk for key in _current().published.values()]}


def states() -> list[tuple[SigningKey, State]]:
    """Return the keys of the present secret key, in the order in which they sign."""
    rows = [row for row in SigningKey.objects.order_by("signs_from") if _derive(row.salt).kid == row.kid]
    if not rows:
        first = SigningKey(kid=_derive(_FIRST_SALT).kid, salt=_FIRST_SALT)
        SigningKey.objects.bulk_create([first], ignore_conflicts=True)
        rows = [first]
    now = timezone.now()
    live = [row for row in rows if row.retired_at is None]
    signer = next((row for row in reversed(live) if row.signs_from <= now), live[0])

    def state(row: SigningKey) -> State:
        if row.retired_at:
            return "retired"
        return "signing" if row is signer else "pending" if row.signs_from > now else "published"

    return [(row, state(row)) for row in rows]


@transaction.atomic
def rotate(notice_seconds: int = NOTICE_SECONDS) -> SigningKey:
    """Publish a new key now, to sign once the notice is over. The old ones stay published until they are retired."""
    states()  # the first key must exist, to sign in the meantime
    salt = secrets.token_hex(16)
    signs_from = timezone.now() + timedelta(seconds=notice_seconds)
    row = SigningKey.objects.create(kid=_derive(salt).kid, salt=salt, signs_from=signs_from)
    audit.record(None, "rotate_key", "", f"SigningKey/{row}")
    transaction.on_commit(forget)
    return row


@transaction.atomic
def retire(kid: str) -> None:
    """Withdraw a key. What it signed no longer verifies."""
    state = next((state for row, state in states() if row.kid == kid), None)
    if state is None:
        raise not_found(f"The key {kid!r}")
    if state == "signing":
        raise Refusal(409, "key_in_use", f"The key {kid} is signing. Rotate, and retire it once the new key signs.")
    if SigningKey.objects.filter(kid=kid, retired_at=None).update(retired_at=timezone.now()):
        audit.record(None, "retire_key", "", f"SigningKey/{kid}")
        transaction.on_commit(forget)


def forget() -> None:
    """Make this process read the keys again on their next use."""
    global _ring
    _ring = None


def _current() -> _Ring:
    # No lock: threads that find the ring stale at the same moment each build an equal one.
    global _ring
    ring = _ring
    if ring is None or ring.stale_at < time.monotonic():
        keys = [(_derive(row.salt), state) for row, state in states() if state != "retired"]
        signer = next(key for key, state in keys if state == "signing")
        ring = _ring = _Ring(signer, {key.kid: key for key, _ in keys}, time.monotonic() + REFRESH_SECONDS)
    return ring


def _derive(salt: str) -> _Key:
    return _derive_from(settings.SECRET_KEY, salt)


@lru_cache(maxsize=256)
def _derive_from(secret: str, salt: str) -> _Key:
    # 512 bits reduced to 256 leave no usable bias (FIPS 186-5, A.2.1).
    seed = salted_hmac("ctxmesh signing key", salt, secret, algorithm="sha512").digest()
    private = ec.derive_private_key(int.from_bytes(seed) % (_P256_ORDER - 1) + 1, ec.SECP256R1())
    jwk = ECAlgorithm.to_jwk(private.public_key(), as_dict=True)
    thumbprint = hashlib.sha256(json.dumps(jwk, sort_keys=True, separators=(",", ":")).encode()).digest()  # RFC 7638
    kid = base64.urlsafe_b64encode(thumbprint).rstrip(b"=").decode()
    return _Key(kid, private, private.public_key(), {**jwk, "kid": kid, "use": "sig", "alg": ALGORITHM})
