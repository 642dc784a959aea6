"""An issuer's JWTs on the API."""

import asyncio
import json
import time
from concurrent.futures import ThreadPoolExecutor

import httpx
import jwt
import pytest
from cryptography.hazmat.primitives.asymmetric import ec, ed25519, rsa
from django.contrib.auth.models import User
from django.core.exceptions import ImproperlyConfigured

from apps.accounts import ratelimit, tokens, users
from apps.accounts.models import ExternalIdentity
from apps.accounts.oidc import discovery
from apps.registry import catalogs
from ctxmesh.errors import Refusal
from ctxmesh.kit.identity import Identity
from ctxmesh_project.environment import Environment
from tests.support import manifests
from tests.support.issuer import AUDIENCE, NAMESPACE, ROLES, Issuer
from tests.support.stage import Stage, accepted, refusal, step
from tests.support.waiting import eventually

WHOAMI = "/api/whoami"


@pytest.fixture
def trusted(settings, db):
    """An issuer of the test's own, which this process trusts."""
    with Issuer() as issuer:
        settings.OIDC_ISSUER, settings.OIDC_AUDIENCE, settings.OIDC_ROLES = issuer.url, AUDIENCE, ROLES
        yield issuer
        settings.OIDC_ISSUER = issuer.url
        discovery.current().close()
        discovery._discovery_of.cache_clear()


@pytest.fixture
def whoami(client):
    return lambda token: client.get(WHOAMI, headers={"Authorization": f"Bearer {token}"})


def test_a_token_has_the_strongest_role_of_its_groups_and_its_own_scopes(trusted, whoami):
    customer = whoami(trusted.token("c-1", scope="openid orders:read ☃")).json()
    assert (customer["user"], customer["scopes"]) == ("oidc:c-1", ["openid", "orders:read"])
    for groups, role in [(None, "guest"), (["clerks", "staff"], "editor"), ("clerks", "runner"), ([{}, 1], "guest")]:
        assert whoami(trusted.token("c-1", groups=groups)).json()["roles"] == {NAMESPACE: role}
    assert User.objects.count() == 1


def test_the_groups_may_be_in_another_claim(trusted, whoami, settings):
    settings.OIDC_GROUPS_CLAIM = "cognito:groups"
    token = trusted.token("c-1", groups=["staff"], **{"cognito:groups": ["clerks"]})
    assert whoami(token).json()["roles"] == {NAMESPACE: "runner"}


def test_a_user_is_never_a_local_user_nor_another_issuers_of_the_same_name(trusted, whoami, settings):
    tokens.issue("root", superuser=True)
    first = whoami(trusted.token("root")).json()
    assert (first["user"], first["superuser"]) == ("oidc:root", False)
    with Issuer() as other:
        settings.OIDC_ISSUER = other.url
        assert whoami(trusted.token("root")).status_code == 401
        second = whoami(other.token("root")).json()["user"]
        discovery.current().close()
    assert second != "oidc:root"
    assert second.endswith(":root")


def test_long_subjects_that_differ_only_at_their_ends_are_two_users_also_to_an_agent(trusted, whoami):
    users = {whoami(trusted.token("x" * 254 + end)).json()["user"] for end in "aba"}
    assert [Identity(user, frozenset(), (), {}).subject for user in users] == [None, None]


def test_an_operator_can_overrule_the_issuer_but_hand_out_no_credential(trusted, whoami):
    token = trusted.token("c-1", groups=["staff"])
    user = users.find(whoami(token).json()["user"])
    users.set_role(None, user, NAMESPACE, "viewer")
    assert whoami(token).json()["roles"] == {NAMESPACE: "viewer"}
    assert not catalogs.current(NAMESPACE).may_run(user.pk)
    with pytest.raises(Refusal, match="signs in at an issuer"):
        tokens.issue(user.username)
    users.set_active(None, user, False)
    assert whoami(token).status_code == 401


@pytest.mark.parametrize(
    ("claims", "why"),
    [
        ({"iss": "https://elsewhere.test"}, "unknown"),
        ({"iss": None}, "unknown"),
        ({"aud": "another-api"}, "audience"),
        ({"aud": None}, "`aud`"),
        ({"exp": time.time() - 1}, "expired"),
        ({"exp": None}, "`exp`"),
        ({"exp": "never"}, "`exp`"),
        ({"exp": float("nan")}, "`exp`"),
        ({"nbf": time.time() + 7200}, "not valid yet"),
        ({"nbf": []}, "malformed"),
        ({"sub": None}, "`sub`"),
        ({"sub": ""}, "`sub`"),
        ({"sub": "a\0b"}, "`sub`"),
        ({"sub": 7}, "malformed"),
    ],
    ids=lambda value: "-".join(value) if isinstance(value, dict) else "",
)
def test_a_token_with_a_wrong_claim_is_refused_and_makes_no_user(trusted, whoami, claims, why):
    refused = whoami(trusted.token(**{"sub": "c-1", **claims}))
    assert (refusal(refused), why in refused.json()["error"]["message"]) == ((401, "unauthenticated"), True)
    assert not User.objects.exists()


def test_a_token_may_have_several_audiences_be_a_little_early_and_last_for_ever(trusted, whoami):
    soon = time.time() + 30
    assert whoami(trusted.token("c-1", aud=["other", AUDIENCE], iat=soon, nbf=soon, exp=10**30)).status_code == 200


def test_only_a_public_key_of_the_issuer_verifies(trusted, whoami):
    claims, shared = jwt.decode(trusted.token("c-1"), options={"verify_signature": False}), "s" * 32
    trusted.keys.append({"kty": "oct", "kid": "shared", "k": jwt.utils.base64url_encode(shared.encode()).decode()})
    others = [
        jwt.encode(claims, None, "none"),
        jwt.encode(claims, shared, "HS256", {"kid": "shared"}),
        jwt.encode(claims, ec.generate_private_key(ec.SECP256R1()), "ES256", {"kid": trusted.kid}),
    ]
    trusted.rotate(use="enc")
    assert [whoami(each).status_code for each in (*others, trusted.token("c-1"))] == [401] * 4


def test_rsa_and_edwards_keys_verify_under_the_algorithm_that_they_name(trusted, whoami):
    key = rsa.generate_private_key(65537, 2048)
    trusted.keys += [{"kty": "unheard-of"}, "junk", {"kty": "RSA", "n": 1}]
    trusted.rotate(key, "RS256", alg="RS256")
    assert whoami(trusted.token("c-1")).status_code == 200
    trusted.algorithm = "PS256"
    assert whoami(trusted.token("c-1")).status_code == 401
    trusted.rotate(key, "PS256")
    assert whoami(trusted.token("c-1")).status_code == 200
    trusted.rotate(ed25519.Ed25519PrivateKey.generate(), "EdDSA")
    assert whoami(trusted.token("c-1", header={})).status_code == 200


def test_a_new_key_is_followed_at_once_and_a_withdrawn_one_unasked(trusted, whoami, monkeypatch):
    old = trusted.token("c-1")
    assert whoami(old).status_code == 200
    monkeypatch.setattr(discovery, "REFRESH_SECONDS", 0.05)
    trusted.rotate()
    assert [whoami(each).status_code for each in (trusted.token("c-1"), old)] == [200, 200]
    del trusted.keys[0]
    eventually(lambda: whoami(old).status_code == 401)


def test_unknown_keys_make_only_a_few_requests_to_the_issuer(trusted, whoami, monkeypatch):
    monkeypatch.setattr(discovery, "DEMAND_WINDOW_SECONDS", 600)
    assert {whoami(trusted.token("c-1", header={"kid": str(number)})).status_code for number in range(20)} == {401}
    assert trusted.requests.count("/keys") <= 1 + discovery.MAX_DEMANDS


def test_while_the_issuer_is_away_only_known_keys_verify_and_not_for_ever(trusted, whoami, monkeypatch):
    monkeypatch.setattr(discovery, "RETRY_SECONDS", 1)
    old, trusted.is_broken = trusted.token("c-1"), True
    assert refusal(whoami(old)) == (503, "unavailable")
    trusted.is_broken = False
    eventually(lambda: whoami(old).status_code == 200)
    trusted.rotate()
    trusted.is_broken = True
    assert [whoami(each).status_code for each in (trusted.token("c-1"), old)] == [503, 200]
    monkeypatch.setattr(discovery, "TRUST_SECONDS", 0)
    assert whoami(old).status_code == 503


@pytest.mark.parametrize("metadata", [{"issuer": "https://elsewhere.test"}, {"jwks_uri": None}])
def test_metadata_that_is_not_the_issuers_gives_no_key(trusted, whoami, metadata, caplog):
    trusted.metadata = metadata
    assert whoami(trusted.token("c-1")).status_code == 503
    assert "Cannot read the keys" in caplog.text


def test_the_rate_limit_counts_a_user_across_their_tokens(trusted, whoami, settings, monkeypatch):
    settings.RATE_LIMIT = 2
    monkeypatch.setattr(ratelimit, "_paused_until", 0.0)
    assert [whoami(trusted.token(sub)).status_code for sub in "aaab"] == [200, 200, 429, 200]


def test_a_new_user_costs_no_catalog_and_runs_act_for_them_until_a_newer_token_says_otherwise(
    trusted, whoami, settings, apply, namespace
):
    settings.OIDC_ROLES = [{"group": "customers", "namespace": namespace, "role": "guest"}]
    apply(manifests.registry())
    catalog, earlier = catalogs.current(namespace), trusted.token("c-1", groups=["customers"], iat=time.time() - 60)
    user = users.find(whoami(earlier).json()["user"])
    assert catalogs.current(namespace) is catalog
    assert catalog.may_run(user.pk)
    whoami(trusted.token("c-1"))
    whoami(earlier)
    assert not catalogs.current(namespace).may_run(user.pk)
    whoami(trusted.token("c-1", groups=["customers"]))
    assert catalogs.current(namespace).may_run(user.pk)


@pytest.mark.parametrize(("newest", "between"), [([], ["staff"]), (["staff"], [])])
def test_an_older_token_does_not_replace_roles_that_a_newer_one_has_confirmed(
    trusted, whoami, settings, newest, between
):
    settings.OIDC_ROLES = [{"group": "staff", "namespace": "shop", "role": "editor"}]
    for age, groups in [(30, newest), (10, newest), (20, between)]:
        whoami(trusted.token("c-1", groups=groups, iat=time.time() - age))
    assert ExternalIdentity.objects.get().roles == ({"shop": "editor"} if newest else {})


def test_a_token_with_no_time_of_issue_is_not_stored_again_at_each_request(trusted, whoami):
    whoami(token := trusted.token("c-1", iat=None))
    first = ExternalIdentity.objects.get().issued_at
    assert whoami(token).status_code == 200
    assert ExternalIdentity.objects.get().issued_at == first


@pytest.mark.parametrize(
    ("changes", "told"),
    [
        ({"ISSUER": "http://sso.test"}, "ISSUER should be an https://"),
        ({"ISSUER": ""}, "need CTXMESH_OIDC_ISSUER"),
        ({"AUDIENCE": ""}, "needs CTXMESH_OIDC_AUDIENCE"),
        ({"CLIENT_ID": "console"}, "go together"),
        ({"ROLES": "*:shop:guest"}, "ROLES should be a JSON list"),
        ({"ROLES": json.dumps([{"group": "*", "namespace": "shop", "role": "admin"}])}, r"ROLES has .*\[0\]\.role"),
    ],
)
def test_settings_that_could_not_work_stop_the_server(monkeypatch, changes, told):
    for name, value in {"ISSUER": "https://sso.test", "AUDIENCE": "api", **changes}.items():
        monkeypatch.setenv(f"CTXMESH_OIDC_{name}", value)
    with pytest.raises(ImproperlyConfigured, match=told):
        Environment.read()


def test_agents_see_the_user_as_sub_and_first_requests_that_race_make_one_user(platform, issuer, agents, namespace):
    stage = Stage(platform, agents, NAMESPACE)
    stage.workflow([step("go")], name=namespace)
    api = platform.http(issuer.token(namespace, groups=["clerks"]))
    with ThreadPoolExecutor(6) as threads:
        assert set(threads.map(lambda _: api.get(WHOAMI).json()["user"], range(6))) == {f"oidc:{namespace}"}
    run = stage.rest(accepted(stage.post(f"/api/workflows/{namespace}/runs", api, input="x" * 200_000)))
    assert run["status"] == "succeeded"
    run_token = stage.calls("echo")[0].headers["Authorization"].split()[1]
    assert jwt.decode(run_token, options={"verify_signature": False})["sub"] == f"oidc:{namespace}"


def test_requests_that_wait_for_a_silent_issuer_hold_up_no_other(platform, issuer, request):
    known = platform.http(issuer.token("known"))
    assert known.get(WHOAMI).status_code == 200
    request.addfinalizer(issuer.answering.set)
    issuer.answering.clear()
    issuer.rotate()
    asked = len(issuer.requests)

    async def meanwhile():
        async with httpx.AsyncClient(base_url=platform.url, timeout=90, trust_env=False) as client:
            headers = [{"Authorization": f"Bearer {issuer.token(f'new-{number}')}"} for number in range(24)]
            waiting = [asyncio.create_task(client.get(WHOAMI, headers=each)) for each in headers]
            await asyncio.to_thread(eventually, lambda: len(issuer.requests) > asked)
            for api in (known, platform.api) * 3:
                assert (await asyncio.to_thread(api.get, WHOAMI)).status_code == 200
            assert not any(each.done() for each in waiting)
            issuer.answering.set()
            return {each.status_code for each in await asyncio.gather(*waiting)}

    assert asyncio.run(meanwhile()) == {200}
