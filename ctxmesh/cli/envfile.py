"""The file of `KEY=value` lines through which other processes join a running stack. A shell can source it."""

import shlex
import tempfile
from collections.abc import Mapping
from pathlib import Path

DEFAULT_DIRECTORY = Path(".ctxmesh")


def write(path: Path, settings: Mapping[str, str]) -> None:
    write_privately(path, "".join(f"{name}={shlex.quote(value)}\n" for name, value in sorted(settings.items())))


def read(path: Path) -> dict[str, str]:
    return dict(word.split("=", 1) for word in shlex.split(path.read_text()) if "=" in word)


def write_privately(path: Path, text: str) -> None:
    """Write a file with mode 600, and so that a reader finds all of it or none."""
    with tempfile.NamedTemporaryFile("w", dir=path.parent, delete=False) as draft:
        draft.write(text)
    Path(draft.name).replace(path)
