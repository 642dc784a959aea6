import io
import json
from datetime import timedelta

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from apps.accounts.models import SigningKey, Token
from apps.core.authentication import authenticate

pytestmark = pytest.mark.django_db


def ctxmesh(line):
    call_command(*line.split(), stdout=(output := io.StringIO()))
    return output.getvalue().strip()


def refusal(line):
    with pytest.raises(CommandError) as caught:
        ctxmesh(line)
    assert caught.value.returncode == 1
    return str(caught.value)


def test_a_token_is_printed_alone_listed_without_its_secret_and_revoked_by_its_id():
    token = ctxmesh("token create ann --namespace desk --role runner --scope a --scope [b]")
    assert authenticate(token).scopes == ("a", "[b]")
    token_id, *cells, _, expires, state = ctxmesh("token list").splitlines()[1].split()
    assert (cells, expires, state) == (["ann", "desk:runner", "a", "[b]"], "never", "valid")
    assert token.startswith(token_id)
    assert token != token_id
    ctxmesh(f"token revoke {token_id}")
    assert json.loads(ctxmesh("token list ann -o json"))[0]["state"] == "revoked"
    assert "not found" in refusal("token revoke nothing")


def test_a_token_that_expires_says_when_and_then_opens_nothing(client):
    token = ctxmesh("token create ann --expires 2099-01-31")
    headers = {"Authorization": f"Bearer {token}"}
    assert client.get("/api/whoami", headers=headers).json()["expiresAt"] == "2099-01-31T00:00:00Z"
    Token.objects.update(expires_at=timezone.now())
    refused = client.get("/api/whoami", headers=headers)
    assert (refused.status_code, "expired at" in refused.json()["error"]["message"]) == (401, True)
    assert json.loads(ctxmesh("token list -o json"))[0]["state"] == "expired"


@pytest.mark.parametrize(("text", "seconds"), [("45s", 45), ("90m", 5400), ("12h", 43200), ("2w", 14 * 86400)])
def test_a_duration_counts_from_now(text, seconds):
    before = timezone.now()
    expires_at = authenticate(ctxmesh(f"token create ann --expires {text}")).expires_at
    assert before <= expires_at - timedelta(seconds=seconds) <= timezone.now()


@pytest.mark.parametrize("text", ["30", "soon", "0s", "2001-01-01", "99999999999d", "9999-12-31T23:59-05:00"])
def test_an_expiry_that_is_unclear_or_past_makes_no_token(text):
    assert "expires: should be" in refusal(f"token create ann --expires {text}")
    assert not Token.objects.exists()


def test_a_users_access_is_taken_away_and_given_back():
    token = ctxmesh("token create ann -n desk --role editor")
    ctxmesh("user deactivate ann")
    assert "deactivated" in refusal("token create ann")
    ctxmesh("user activate ann")
    ctxmesh("user role ann none -n desk")
    ctxmesh("user role ann viewer -n other")
    assert authenticate(token).roles == {"other": "viewer"}


def test_keys_are_rotated_and_retired():
    def states():
        return dict(line.split()[:2] for line in ctxmesh("keys list").splitlines()[1:])

    [old] = states()
    new = ctxmesh("keys rotate --after 0")
    assert states() == {old: "signing", new: "pending"}  # until every process publishes it
    SigningKey.objects.filter(kid=new).update(signs_from=timezone.now())
    ctxmesh(f"keys retire {old}")
    assert states() == {old: "retired", new: "signing"}
    assert "'-h_a' was not found" in refusal("keys retire -h_a")
