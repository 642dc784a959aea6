from pathlib import Path

import pytest
from agents import reader, refunder, thanker

from ctxmesh.testing import Sandbox

COMPLAINT = {"author": "Ben", "text": "It leaks."}


@pytest.fixture
def mesh():
    return Sandbox(Path(__file__).parent, agents=[reader, thanker, refunder])


def test_a_happy_customer_is_thanked(mesh):
    run = mesh.start("workflow/answer-review", {"author": "Ada", "text": "A fine kettle."})
    assert (run.path, run.output) == (["read", "thank"], {"text": "Thank you, Ada!"})


def test_nothing_is_refunded_until_someone_approves(mesh):
    run = mesh.start("workflow/answer-review", COMPLAINT)
    assert (run.status, run.path, mesh.calls("refunder")) == ("requires_action", ["read"], [])
    run.approve()
    assert mesh.calls("refunder") == [{"author": "Ben", "about": ["leaks"]}]


def test_a_refund_that_nobody_decides_on_expires(mesh):
    run = mesh.start("workflow/answer-review", COMPLAINT)
    mesh.advance(days=30)
    assert (run.status, mesh.calls("refunder")) == ("expired", [])
