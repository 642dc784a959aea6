"""This module imports what takes seconds to import, when a call first needs it, and holds up no other call."""

import asyncio
from concurrent.futures import Future, ThreadPoolExecutor
from functools import cache
from typing import Any

from django.utils.module_loading import import_string

# One thread, since two that import the same libraries can each meet a module that the other has not finished.
_loader = ThreadPoolExecutor(1, "loader")


async def load(dotted_path: str) -> Any:
    """Return the module's attribute that the path names."""
    loading = begin(dotted_path)
    try:
        # Many calls may wait for one import, and the cancelling of one must not end it.
        return loading.result() if loading.done() else await asyncio.shield(asyncio.wrap_future(loading))
    except Exception:
        begin.cache_clear()  # the cause may pass, as a lack of file descriptors does
        raise


@cache
def begin(dotted_path: str) -> Future[Any]:
    return _loader.submit(import_string, dotted_path)
