"""Every setting comes from the environment. docs/settings.md lists them."""

from ctxmesh_project.settings.api import *  # noqa: F403
from ctxmesh_project.settings.base import *  # noqa: F403
from ctxmesh_project.settings.console import *  # noqa: F403
from ctxmesh_project.settings.engine import *  # noqa: F403
from ctxmesh_project.settings.kubernetes import *  # noqa: F403
from ctxmesh_project.settings.mesh import *  # noqa: F403
from ctxmesh_project.settings.telemetry import *  # noqa: F403
