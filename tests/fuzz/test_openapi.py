"""Schemathesis against the OpenAPI document. CTXMESH_TEST_EXAMPLES=200 makes it a long search."""

import os
import subprocess
import sys

import pytest

from tests.support import manifests
from tests.support.platform import ROOT

EXAMPLES = os.environ.get("CTXMESH_TEST_EXAMPLES", "4")
CHECKS = "not_a_server_error,status_code_conformance,content_type_conformance,response_schema_conformance"

# Nothing is learnt from the server's answers, which hold random ids and whatever other tests have stored.
CONFIG = """
hooks = "tests.support.seeding"
[phases.fuzzing.extra-data-sources]
responses = false
[phases.fuzzing.error-feedback]
enabled = false
[phases.coverage.extra-data-sources]
responses = false
[dictionaries.ids]
values = {ids}
[dictionaries.names]
values = ["default", "main", "echo", "flow", "crew"]
[parameters]
"path.id" = {{ dictionary = "ids", probability = 0.8 }}
"path.name" = {{ dictionary = "names", probability = 0.6 }}
"path.namespace" = {{ dictionary = "names", probability = 0.6 }}
"query.wait" = 0.01
"""


@pytest.mark.timeout(3600)
def test_no_generated_request_gets_a_500_or_an_undocumented_answer(sealed, tmp_path):
    flow = manifests.workflow("flow", [{"name": "only", "agentRef": "echo"}])
    sealed.apply(manifests.registry(), manifests.agent("echo"), manifests.agent("boss"), flow)
    sealed.apply(manifests.team("crew", "boss", ["echo"]))
    made = [
        sealed.api.post("/api/runs", json={"agent": "echo"}),
        sealed.api.post("/api/workflows/flow/runs", json={"requireApproval": True}),
        sealed.api.post("/api/conversations", json={"team": "crew"}),
    ]
    (tmp_path / "schemathesis.toml").write_text(CONFIG.format(ids=[each.json()["id"] for each in made]))
    options = {
        "--url": sealed.url,
        "--header": f"Authorization: Bearer {sealed.env['CTXMESH_TOKEN']}",
        "--checks": CHECKS,
        "--phases": "fuzzing" if EXAMPLES == "4" else "coverage,fuzzing",
        "--max-examples": EXAMPLES,
        "--seed": EXAMPLES,
        "--request-timeout": "60",
        "--max-redirects": "0",
        "--suppress-health-check": "all",
        "--generation-database": "none",
    }
    command = [sys.executable, "-m", "schemathesis.cli", "run", f"{sealed.url}/api/schema"]
    command += [f"{name}={value}" for name, value in options.items()]
    env = {"NO_COLOR": "1", "PYTHONHASHSEED": "0", "PYTHONPATH": str(ROOT)}
    result = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, env=env)
    print(result.stdout, result.stderr)
    assert result.returncode == 0
    assert "Traceback" not in sealed.server.output()
