"""This package is the public Python API: the clients are here, and the agent kit is in `ctxmesh.kit`.

Names are imported when they are first used, since every part of ctxmesh passes through this file.
"""

from importlib import import_module
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from ctxmesh.client import AsyncClient, Client
    from ctxmesh.errors import Refusal
    from ctxmesh.wire import Delta, Event, Run, RunFailed

__version__ = "0.1.0"

__all__ = ["AsyncClient", "Client", "Delta", "Event", "Refusal", "Run", "RunFailed"]

_MODULES = {
    "AsyncClient": "client",
    "Client": "client",
    "Delta": "wire",
    "Event": "wire",
    "Refusal": "errors",
    "Run": "wire",
    "RunFailed": "wire",
}


def __getattr__(name: str) -> object:
    if name not in _MODULES:
        raise AttributeError(f"module 'ctxmesh' has no attribute {name!r}")
    return getattr(import_module(f"ctxmesh.{_MODULES[name]}"), name)
