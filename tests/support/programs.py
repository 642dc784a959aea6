"""Large programs that only a few tests need: Chromium, PgBouncer, and Kubernetes' own."""

import os
import shutil
from pathlib import Path

import pytest

# Where .ci/run installs them.
KUBERNETES = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ctxmesh/kubernetes/bin"


def program(name):
    """Return the program's path. Without it the test is skipped, but in CI it fails."""
    if path := shutil.which(name, path=KUBERNETES) or shutil.which(name):
        return path
    give_up = pytest.fail if os.environ.get("CTXMESH_TEST_REQUIRE_PROGRAMS") else pytest.skip
    return give_up(f"{name} is not installed; .ci/run shows how to get it")
