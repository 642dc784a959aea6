import pytest
from django.contrib.auth.models import User

from apps.accounts import roles, tokens, users
from apps.accounts.models import AuditEntry, Token
from apps.core.authentication import authenticate
from ctxmesh.errors import Refusal

pytestmark = pytest.mark.django_db


def test_a_token_gives_its_users_roles_and_its_own_scopes():
    token = tokens.issue("ann", "one", "runner", scopes=["crm:read"])
    tokens.issue("ann", "two", "viewer", scopes=["crm:write"])
    caller = authenticate(token)
    assert (caller.username, caller.roles, caller.scopes) == ("ann", {"one": "runner", "two": "viewer"}, ("crm:read",))
    assert roles.caller_for(User.objects.get()).roles == caller.roles


def test_the_secret_part_of_a_token_is_stored_nowhere():
    secret = tokens.issue("ann", "one", "runner")[tokens.PREFIX_LENGTH :]
    assert secret not in str([*Token.objects.values(), *AuditEntry.objects.values()])
    assert not User.objects.get().has_usable_password()


def test_revoking_one_token_leaves_the_others_and_deactivating_the_user_does_not():
    first, second = tokens.issue("ann"), tokens.issue("ann")
    tokens.revoke(first[: tokens.PREFIX_LENGTH])
    with pytest.raises(Refusal, match="revoked"):
        authenticate(first)
    assert authenticate(second).username == "ann"
    users.set_active(None, users.find("ann"), False)
    with pytest.raises(Refusal, match="revoked"):
        authenticate(second)


def test_an_editor_can_neither_grant_access_nor_revoke_anothers():
    own, others = tokens.issue("ann", "one", "editor"), tokens.issue("bob", "one", "runner")
    ann = authenticate(own)
    with pytest.raises(Refusal, match="superuser"):
        tokens.issue("ann", superuser=True, caller=ann)
    with pytest.raises(Refusal, match="superuser"):
        users.set_role(ann, users.find("ann"), "two", "editor")
    with pytest.raises(Refusal, match="not found"):
        tokens.revoke(others, ann)
    tokens.revoke(own, ann)
    assert AuditEntry.objects.get(action="revoke_token").username == "ann"


@pytest.mark.parametrize(
    "arguments",
    [
        ("",),
        ("a\0b",),
        ("\udc80",),
        ("a" * 151,),
        ("ann", "Not A Label", "runner"),
        ("ann", "", "editor"),
        ("ann", "one", "owner"),
        ("ann", "one"),
        ("ann", "one", "runner", ["two words"]),
    ],
)
def test_a_malformed_request_for_a_token_makes_no_user(arguments):
    with pytest.raises(Refusal) as caught:
        tokens.issue(*arguments)
    assert caught.value.status == 422
    assert not User.objects.exists()
