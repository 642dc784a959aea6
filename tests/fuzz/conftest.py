from contextlib import suppress

import psutil
import pytest

from tests.support.platform import Platform

EVERY_NETWORK = "0.0.0.0/0,::/0"
MEMORY_ALLOWANCE = 400 * 1024 * 1024


@pytest.fixture(scope="session")
def sealed(migrated_postgres, tmp_path_factory):
    """A platform for hostile requests. It has no worker, may dial no address, and its API has a cap on its memory."""
    settings = {"CTXMESH_DENIED_NETWORKS": EVERY_NETWORK, "CTXMESH_RATE_LIMIT": "0"}
    with Platform(migrated_postgres, tmp_path_factory.mktemp("sealed"), workers=0, env=settings) as platform:
        cap_memory(platform.server)
        yield platform


@pytest.fixture(scope="session")
def capped(migrated_postgres, tmp_path_factory):
    """A platform for hostile agents, with a cap on its worker's memory."""
    with Platform(migrated_postgres, tmp_path_factory.mktemp("capped"), concurrency=4) as platform:
        cap_memory(platform.workers[0])
        yield platform


def cap_memory(process):
    """Past the cap an allocation fails, which a test then sees as a 500 or a lost worker."""
    with suppress(AttributeError):  # only Linux can cap another process
        running = psutil.Process(process.pid)
        running.rlimit(psutil.RLIMIT_DATA, (running.memory_info().data + MEMORY_ALLOWANCE,) * 2)
