"""Each example's own tests pass, run as its reader would run them."""

import os
import subprocess
import sys

import pytest

from tests.support.platform import ROOT

EXAMPLES = sorted({file.parent for file in (ROOT / "examples").glob("*/*.yaml")})


@pytest.mark.parametrize("folder", EXAMPLES, ids=lambda folder: folder.name)
def test_an_example_has_tests_that_pass_with_no_server(folder):
    command = [sys.executable, "-m", "pytest", "-q", "-p", "no:cacheprovider", folder]
    env = os.environ | {"PYTEST_DISABLE_PLUGIN_AUTOLOAD": "1"}
    result = subprocess.run(command, cwd=ROOT, env=env, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout
