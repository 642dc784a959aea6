"""Names in a tool policy that match no tool."""

import pytest

from ctxmesh.engine.agents.tool_names import review
from ctxmesh.specs.agent import ToolPolicy
from tests.support.teams import asks, delegate, form_team

TOOLS = ["refund", "list_orders", "records.erase", "crm_merge", "users.delete", "ls"]


def reviewed(withheld=(), **policy):
    return review(ToolPolicy.parse(policy), TOOLS, withheld, ["crm"])


@pytest.mark.parametrize("field", ["deny", "requireApproval"])
@pytest.mark.parametrize(
    ("tool", "names"),
    [
        ("refund", ["refnud", "Refund", "refunds", "refnd", "refund ", "ref*"]),
        ("refund", ["crm_refund", "crm.refund", "crm/refund", "mcp__crm__refund", "billing:refund", "crm_refnud"]),
        ("list_orders", ["listOrders", "list-orders", "list_order", "lsit_odrers"]),
        ("records.erase", ["records_erase", "erase", "crm.records.erase"]),
        ("crm_merge", ["merge"]),
        ("ls", ["LS"]),
    ],
)
def test_a_near_miss_is_an_error_that_names_both(field, tool, names):
    for name in names:
        error = reviewed(**{field: [name]}).error or ""
        assert [each in error for each in (field, repr(name), repr(tool))] == [True] * 3, name


@pytest.mark.parametrize("name", ["drop_table", "bulk_refund", "list_users", "orders.delete", "rm", "ln", "日本"])
def test_any_other_unmatched_name_is_only_a_warning(name):
    found = reviewed(deny=[name, name])
    assert found.error is None
    assert [(type, data["code"], data["tool"]) for type, data in found.events] == [
        ("tool_warning", "unmatched_name", name)
    ]


def test_a_tool_that_exists_is_no_misspelling_even_if_it_is_not_on_offer():
    found = reviewed(["refunds"], deny=["refunds", "handoff_to"], requireApproval=["ls"])
    assert (found.error, found.events) == (None, [])


def test_a_near_miss_is_harmless_only_if_the_tool_is_held_as_tightly_under_its_own_name():
    assert reviewed(deny=["refund", "refunds"]).error is None
    assert reviewed(requireApproval=["refund", "refunds"]).error is None
    assert reviewed(requireApproval=["refund", {"tool": "refunds", "by": "editor"}]).error
    assert reviewed(requireApproval=["refund"], deny=["refunds"]).error


def test_an_http_agent_whose_gate_on_delegation_is_misspelled_is_not_called(local):
    local.agent("boss", asks(delegate("echo")), runtime={"toolPolicy": {"requireApproval": ["delegateTo"]}})
    form_team(local, "boss", ["echo"])
    error = local.rest(local.start_team())["error"]
    assert (error["type"], "'delegate_to'" in error["message"], local.calls("boss")) == ("platform_error", True, [])


def test_an_http_agent_is_warned_once_of_a_name_that_guards_nothing(local):
    local.agent("boss", asks(delegate("echo")), runtime={"toolPolicy": {"requireApproval": ["refund"]}})
    form_team(local, "boss", ["echo"])
    run = local.rest(local.start_team())
    assert (run["status"], len(local.events(run, "tool_warning"))) == ("succeeded", 1)
