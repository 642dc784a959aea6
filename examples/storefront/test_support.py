from pathlib import Path

import pytest
from agents import cashier, greeter, returns

from ctxmesh import Refusal
from ctxmesh.testing import Sandbox


@pytest.fixture
def mesh(monkeypatch):
    monkeypatch.setattr("agents.writing", lambda text: [text])  # without the pauses
    return Sandbox(Path(__file__).parent, agents=[greeter, returns, cashier])


@pytest.fixture
def ada(mesh):
    return mesh.user("oidc:ada", role="guest")


def test_a_refund_is_paid_once_staff_approve_and_not_by_the_customer(mesh, ada):
    run = mesh.conversation("team/support", by=ada).send("Please refund A-17.")
    with pytest.raises(Refusal, match="takes an editor"):
        run.approve(by=ada)
    assert mesh.calls("cashier") == []
    assert run.approve().output == "$24.00 for A-17 is on its way."


def test_a_local_user_does_not_pass_for_the_customer_of_the_same_name(mesh):
    talk = mesh.conversation("team/support", by=mesh.user("ada", role="runner"))
    assert talk.send("Please refund A-17.").output == "Which of your orders do you mean?"


def test_a_denied_refund_pays_nothing(mesh, ada):
    run = mesh.conversation("team/support", by=ada).send("Please refund A-17.").deny()
    assert (run.output, mesh.calls("cashier")) == ("I am sorry, we cannot refund it.", [])


def test_a_customer_reaches_neither_the_cashier_nor_another_customers_order(mesh, ada):
    assert mesh.conversation("team/support", by=ada).send("Refund B-52.").output == "Which of your orders do you mean?"
    with pytest.raises(Refusal):
        mesh.start("agent/cashier", {"order": "A-17", "cents": 9900}, by=ada)
