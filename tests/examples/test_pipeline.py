"""examples/pipeline runs as it is written, on real workers, and through the death of one."""

import signal
import sys
from collections import Counter

import pytest

from apps.devtools.stack.ports import free_port
from apps.devtools.stack.processes import Process
from ctxmesh import Client
from tests.support.manual import listens
from tests.support.platform import ROOT
from tests.support.waiting import eventually

DOCUMENTS = ["We guarantee it!", " ", "The password is 1234", "All is well."]


@pytest.fixture
def example(tmp_path):
    """The example's folder, and the process of its agents on a free port."""
    port = free_port()
    for file in (ROOT / "examples/pipeline").glob("*.*"):
        (tmp_path / file.name).write_text(file.read_text().replace("9000", str(port)))
    agents = Process("The agents", [sys.executable, tmp_path / "agents.py"], tmp_path / "agents.log")
    eventually(lambda: listens(port))
    yield tmp_path, agents
    agents.kill()


def test_the_pipeline_reviews_every_good_document_though_a_worker_dies_and_a_document_is_bad(new_platform, example):
    (folder, agents), platform = example, new_platform(env={"CTXMESH_LEASE_SECONDS": "2"})
    with Client(platform.url, platform.env["CTXMESH_TOKEN"]) as client:
        applied = [each for file in sorted(folder.glob("*.yaml")) for each in client.apply(file).items]
        assert [(each.fault, each.warnings) for each in applied] == [(None, [])] * 7
        agents.send_signal(signal.SIGSTOP)
        run = client.start_workflow("review-documents", {"documents": DOCUMENTS})
        eventually(lambda: len(list(client.runs(status="running"))) == 3 * len(DOCUMENTS))
        platform.workers[0].kill()
        agents.send_signal(signal.SIGCONT)
        platform.start_worker()

        eventually(lambda: len(list(client.approvals())) == 3)
        for question in list(client.approvals()):
            draft = question.requires_action.input["text"]
            client.resume(question.id, "approve", output={"text": draft.replace("wrong", "amiss")})
        assert client.wait(run.id).output == {
            "summaries": ["It promises too much and it shouts.", "It gives away a password.", "Nothing is amiss."],
            "failures": ["The document is empty."],
        }
        calls = Counter(each.agent for each in client.tree(run.id) if each.agent)
        assert calls == {"lawyer": 4, "scanner": 4, "stylist": 4, "writer": 6, "critic": 6}
        assert any(event.type == "redelivery" for event in client.events(run.id))
