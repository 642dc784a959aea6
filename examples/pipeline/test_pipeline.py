from pathlib import Path

import pytest
from agents import critic, lawyer, scanner, stylist, writer

from ctxmesh.testing import Sandbox


@pytest.fixture
def mesh():
    return Sandbox(Path(__file__).parent, agents=[lawyer, scanner, stylist, writer, critic])


def test_the_owner_edits_the_summary_that_the_writer_and_the_critic_agreed_on(mesh):
    run = mesh.start("workflow/review-documents", {"documents": ["We guarantee it!"]})
    assert run.requires_action.input == {"text": "It promises too much and it shouts."}
    assert len(mesh.calls("writer")) == 2
    run.answer({"text": "Tone it down."})
    assert run.output == {"summaries": ["Tone it down."], "failures": []}


def test_a_document_that_fails_does_not_lose_the_others(mesh):
    run = mesh.start("workflow/review-documents", {"documents": ["", "All is well."]})
    run.answer(run.requires_action.input)
    assert run.output == {"summaries": ["Nothing is wrong."], "failures": ["The document is empty."]}
