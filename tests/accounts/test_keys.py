import base64
import json
import time

import jwt
import pytest
from django.utils import timezone

from apps.accounts import keys
from apps.accounts.models import SigningKey
from ctxmesh.errors import Refusal


@pytest.fixture(autouse=True)
def fresh_keys(db):
    keys.forget()
    yield
    keys.forget()


def claims(seconds=60):
    return {"sub": "ann", "aud": "ns/a", "exp": int(time.time()) + seconds}


def kid_of(token):
    return jwt.get_unverified_header(token)["kid"]


def published():
    keys.forget()
    return [key["kid"] for key in keys.key_set()["keys"]]


def with_part(token, index, value):
    parts = token.split(".")
    parts[index] = base64.urlsafe_b64encode(json.dumps(value).encode()).rstrip(b"=").decode()
    return ".".join(parts)


def test_anyone_can_verify_a_token_with_the_published_key_set():
    token = keys.sign(sent := claims())
    key = jwt.PyJWKSet.from_dict(keys.key_set())[kid_of(token)]
    assert jwt.decode(token, key, ["ES256"], audience="ns/a") == keys.verify(token)
    assert keys.verify(token).items() >= sent.items()
    assert "d" not in keys.key_set()["keys"][0]


def test_each_token_names_its_issuer_its_time_and_itself(settings):
    first = keys.verify(keys.sign(claims()))
    derived = keys.verify(keys.sign(first))
    assert first["iss"] == settings.PUBLIC_URL
    assert first["jti"] != derived["jti"]
    assert first["exp"] - 61 - keys.LEEWAY_SECONDS <= first["iat"] <= time.time() - keys.LEEWAY_SECONDS


def test_a_token_without_those_three_claims_still_verifies():
    signer = keys._current().signer
    assert keys.verify(jwt.encode(sent := claims(), signer.private, "ES256", {"kid": signer.kid})) == sent


def test_an_envelope_has_no_time_of_issue_for_a_launchers_slow_clock_to_refuse():
    assert "iat" not in keys.verify(keys.sign(claims(), "a2a-envelope+jwt"), "a2a-envelope+jwt")


def test_signing_and_verifying_need_no_query_once_the_keys_are_read(django_assert_num_queries):
    keys.key_set()
    with django_assert_num_queries(0):
        keys.verify(keys.sign(claims()))


FORGERIES = {
    "expired": lambda good: keys.sign(claims(-1)),
    "endless": lambda good: keys.sign({"sub": "ann"}),
    "of another type": lambda good: keys.sign(claims(), typ="envelope+jwt"),
    "edited": lambda good: with_part(good, 1, {**claims(), "sub": "root"}),
    "unsigned": lambda good: jwt.encode(claims(), None, "none", {"kid": kid_of(good)}),
    "symmetric": lambda good: jwt.encode(claims(), kid_of(good), "HS256", {"kid": kid_of(good)}),
    "with a list for a key": lambda good: with_part(good, 0, {"alg": "ES256", "typ": "JWT", "kid": []}),
    "with a list for an algorithm": lambda good: with_part(good, 0, {"alg": [], "typ": "JWT", "kid": kid_of(good)}),
    "deeply nested": lambda good: base64.urlsafe_b64encode(b"[" * 30_000).decode() + ".e30.e30",
    "with a surrogate": lambda good: good + "\ud800",
    "empty": lambda good: "",
}


@pytest.mark.parametrize("forge", FORGERIES.values(), ids=FORGERIES)
def test_a_token_that_is_not_right_gets_401(forge):
    with pytest.raises(Refusal) as caught:
        keys.verify(forge(keys.sign(claims())))
    assert caught.value.status == 401


def test_a_new_key_is_published_before_it_signs_and_the_old_verifies_until_it_is_retired():
    token = keys.sign(claims())
    old, new = kid_of(token), keys.rotate().kid
    assert published() == [old, new]
    assert kid_of(keys.sign(claims())) == old
    with pytest.raises(Refusal, match="is signing"):
        keys.retire(old)

    SigningKey.objects.filter(kid=new).update(signs_from=timezone.now())
    assert published() == [old, new]
    assert kid_of(keys.sign(claims())) == new
    assert keys.verify(token)["sub"] == "ann"

    keys.retire(old)
    assert published() == [new]
    with pytest.raises(Refusal):
        keys.verify(token)


def test_the_rows_are_of_no_use_under_another_secret_key(settings):
    keys.rotate()
    before = published()
    settings.SECRET_KEY = "another secret key"
    assert len(published()) == 1
    assert not set(published()) & set(before)
