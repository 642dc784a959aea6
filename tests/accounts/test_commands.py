import io
import json

import pytest
from django.core.management import CommandError, call_command
from django.utils import timezone

from apps.accounts.models import SigningKey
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
    token_id, *cells, _, state = ctxmesh("token list").splitlines()[1].split()
    assert (cells, state) == (["ann", "desk:runner", "a", "[b]"], "valid")
    assert token.startswith(token_id)
    assert token != token_id
    ctxmesh(f"token revoke {token_id}")
    assert json.loads(ctxmesh("token list ann -o json"))[0]["state"] == "revoked"
    assert "not found" in refusal("token revoke nothing")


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
