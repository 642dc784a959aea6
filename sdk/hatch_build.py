"""This build hook adds the `ctxmesh` package, which lies outside this folder.

A symbolic link would not survive every checkout, and a fixed path would not hold in a source distribution.
"""

from pathlib import Path
from typing import Any

from hatchling.builders.hooks.plugin.interface import BuildHookInterface


class IncludePackage(BuildHookInterface):
    def initialize(self, version: str, build_data: dict[str, Any]) -> None:
        root = Path(self.root)
        is_source_distribution = (root / "PKG-INFO").exists()
        package = (root if is_source_distribution else root.parent) / "ctxmesh"
        build_data["force_include"][str(package)] = "ctxmesh"
