import json

import pytest

from ctxmesh.access import Party, check_call, check_path

POLICY = {"orchestrator": ["worker", "auditor"]}


def party(name, **fields):
    return Party(**{"id": f"ns/{name}", "registry": "ns/main", **fields})


@pytest.mark.parametrize(
    ("caller", "callee", "code"),
    [
        ({}, {}, None),
        ({"registry": "ns/other"}, {}, "cross_registry_denied"),
        ({"id": "elsewhere/a", "registry": "elsewhere/main"}, {"allowed_callers": ["a"]}, "cross_registry_denied"),
        ({"registry": None}, {"registry": None}, "cross_registry_denied"),
        ({"role": "auditor"}, {}, "role_denied"),
        ({}, {"role": "auditor"}, "role_denied"),
        ({"role": "auditor"}, {"roles": ["auditor"]}, None),
        ({"role": "auditor", "roles": ["auditor"]}, {}, "role_denied"),
        ({"role": "orchestrator"}, {"role_policy": POLICY}, None),
        ({"role": "orchestrator"}, {"role": "reviewer", "role_policy": POLICY}, "role_denied"),
        ({}, {"role_policy": POLICY}, "role_denied"),
        ({}, {"role_policy": {}}, "role_denied"),
        ({}, {"allowed_callers": ["a"]}, None),
        ({}, {"allowed_callers": ["c"]}, "caller_not_allowed"),
    ],
)
def test_a_call_passes_registry_role_and_allowlist_by_the_callees_rules(caller, callee, code):
    denial = check_call(party("a", **caller), party("b", **callee))
    assert (denial and denial.code) == code


def test_a_role_denial_says_whom_to_call_instead():
    denial = check_call(party("a", role="orchestrator"), party("b", role="reviewer", role_policy=POLICY))
    assert "worker or auditor" in denial.message


def test_an_agent_on_the_path_cannot_be_called_again():
    assert check_path(["ns/a", "ns/b"], "ns/c") is None
    assert check_path(["ns/a"], "ns/a").code == "cycle_detected"
    assert "a -> b -> a" in check_path(["ns/a", "ns/b"], "ns/a").message


def test_a_party_survives_json_also_from_a_newer_platform():
    sent = party("a", roles=["auditor"], role_policy=POLICY, allowed_callers=["b"])
    assert Party.parse({**json.loads(json.dumps(sent.written())), "addedLater": 1}) == sent
