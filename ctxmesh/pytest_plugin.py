"""When a test that has a Sandbox at hand fails, this adds the trees of its runs to pytest's report.

pytest loads it in every project that has ctxmesh installed, so it imports nothing that the tests have not.
"""

import sys
import traceback
from collections.abc import Generator
from typing import Any

import pytest

MAX_TREES = 10


@pytest.hookimpl(hookwrapper=True)  # the form that every version of pytest knows
def pytest_runtest_makereport(call: "pytest.CallInfo[None]") -> Generator[None, Any, None]:
    report = (yield).get_result()
    if report.failed and call.excinfo and (testing := sys.modules.get("ctxmesh.testing")):
        values = [value for frame, _ in traceback.walk_tb(call.excinfo.tb) for value in frame.f_locals.values()]
        named = [value for value in values if type(value) is testing.SandboxRun]
        all_runs = [run for value in values if issubclass(type(value), testing.Sandbox) for run in value.runs()]
        if runs := list(dict.fromkeys(named or all_runs))[-MAX_TREES:]:
            report.sections.append(("ctxmesh runs", "\n\n".join(run.tree() for run in runs)))
