import json

import pytest
from click.testing import CliRunner
from django.utils import timezone

from apps.accounts.models import SigningKey
from apps.core.authentication import authenticate
from ctxmesh_project.cli import main

pytestmark = pytest.mark.django_db


def ctxmesh(line, exit_code=0):
    result = CliRunner().invoke(main, line.split(), catch_exceptions=False)
    assert result.exit_code == exit_code, result.output
    return result.output.strip()


def test_a_token_is_printed_alone_listed_without_its_secret_and_revoked_by_its_id():
    token = ctxmesh("token create ann --namespace desk --role runner --scope a --scope [b]")
    assert authenticate(token).scopes == ("a", "[b]")
    token_id, *cells, _, state = ctxmesh("token list").splitlines()[1].split()
    assert (cells, state) == (["ann", "desk:runner", "a", "[b]"], "valid")
    assert token.startswith(token_id)
    assert token != token_id
    ctxmesh(f"token revoke {token_id}")
    assert json.loads(ctxmesh("token list ann -o json"))[0]["state"] == "revoked"
    assert "not found" in ctxmesh("token revoke nothing", exit_code=1)


def test_a_users_access_is_taken_away_and_given_back():
    token = ctxmesh("token create ann -n desk --role editor")
    ctxmesh("user deactivate ann")
    assert "deactivated" in ctxmesh("token create ann", exit_code=1)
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
    assert "'-h_a' was not found" in ctxmesh("keys retire -h_a", exit_code=1)
