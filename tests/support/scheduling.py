"""Shares the tests among pytest-xdist's processes, so that they all finish together and start few servers."""

import pytest
from xdist.scheduler import LoadFileScheduling

# The longest come first. Tests that need no server come last, where they fill the gaps.
FIRST = ("chaos", "kubernetes", "devtools", "runs", "telemetry", "mesh", "project", "console", "fuzz", "agents")
LAST = "ctxmesh"
# Each of these stays in one process, because its files share servers that are slow to start.
UNSPLIT = ("kubernetes", "mesh")


def _folder(node_id):
    return node_id.removeprefix("tests/").partition("/")[0]


class _Scheduling(LoadFileScheduling):
    def _split_scope(self, nodeid):
        return _folder(nodeid) if _folder(nodeid) in UNSPLIT else super()._split_scope(nodeid)


def pytest_xdist_make_scheduler(config, log):
    if config.getoption("dist") != "loadfile":
        return None
    config.option.loadscopereorder = False  # it would put files of many tests first, and those are the quick ones
    return _Scheduling(config, log)


@pytest.hookimpl(trylast=True)
def pytest_collection_modifyitems(items):
    """Sort the files, and keep the order within each."""
    ranks = {folder: rank for rank, folder in enumerate((*FIRST, None, LAST))}
    items.sort(key=lambda item: (ranks.get(_folder(item.nodeid), ranks[None]), item.path))
