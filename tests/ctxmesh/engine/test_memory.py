"""What the engine lets go of."""

import gc
import weakref

import pytest

from tests.support.stage import fan, step


@pytest.fixture
def without_collector():
    gc.disable()
    yield
    gc.enable()


def test_a_catalog_is_freed_as_soon_as_an_apply_replaces_it(local, without_collector):
    assert local.run([fan(), step("body")], {"items": [1, 2]})["status"] == "succeeded"
    old = weakref.ref(local.catalog)
    local.agent("another")
    assert old() is None
