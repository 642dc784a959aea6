import json
import logging
import sys
from uuid import uuid4

from apps.core import logs
from apps.runs.models import Run
from tests.support.manifests import agent, registry
from tests.support.waiting import eventually


def record(message):
    return logging.LogRecord("any", logging.ERROR, "", 0, message, (), sys.exc_info() if sys.exception() else None)


def test_a_workers_line_about_a_run_names_it_and_its_trace(platform, agents, namespace):
    failing = agents.add("clumsy", lambda call: {"error": {"type": "tool_error", "message": "private"}})
    platform.apply(registry(), agent("clumsy", failing), namespace=namespace)
    run = platform.api.post("/api/runs", json={"namespace": namespace, "agent": "clumsy"}).json()

    [text] = eventually(lambda: [line for line in platform.workers[0].output().splitlines() if run["id"] in line])
    line = json.loads(text)
    assert (line["level"], line["message"]) == ("info", "clumsy failed: tool_error")
    assert (line["namespace"], line["run_id"], line["trace_id"]) == (namespace, run["id"], run["traceId"])
    assert agents.calls("clumsy")[0].headers["traceparent"].split("-")[2] == line["span_id"]


def test_an_exception_stays_on_its_one_json_line():
    try:
        raise ValueError("first\nsecond \ud800")
    except ValueError:
        text = logs.JsonFormatter().format(record("It failed"))
    assert text.isprintable()
    assert json.loads(text)["exception"].endswith("ValueError: first\nsecond \ud800")
    assert "run_id" not in json.loads(text)


def test_a_text_line_has_the_ids_and_no_control_character():
    run = Run(id=uuid4(), root_id=uuid4(), namespace="shop", trace_id="ab" * 16)
    with logs.about(run):
        text = logs.TextFormatter().format(record("forged\n\x1b[2J"))
    assert text.isprintable()
    assert f"run_id={run.id}" in text
