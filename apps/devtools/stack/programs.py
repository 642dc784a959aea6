"""This module finds PostgreSQL and Redis, and fetches them where a conda client can.

`python -m apps.devtools.stack.programs` prints the command that installs what is still missing, if anything is.
"""

import fcntl
import os
import re
import shutil
import subprocess
import sys
from dataclasses import dataclass
from glob import glob
from pathlib import Path

import click

from apps.devtools.stack.processes import StackError


@dataclass(frozen=True)
class Program:
    name: str
    oldest: int
    """The oldest major version that will do."""
    places: tuple[str, ...]
    """Where packages put it, beside PATH."""
    conda: str
    apt: str
    brew: str


POSTGRES = Program(
    name="postgres",
    oldest=15,
    places=("/usr/lib/postgresql/*/bin", "/opt/homebrew/opt/postgresql*/bin", "/usr/local/opt/postgresql*/bin"),
    conda="postgresql",
    apt="postgresql",
    brew="postgresql@17",
)
REDIS = Program(
    name="redis-server", oldest=6, places=("/opt/homebrew/bin",), conda="redis-server", apt="redis-server", brew="redis"
)


def locate(program: Program) -> Path:
    if path := _installed(program) or _fetched(program):
        return path
    raise StackError(f"{program.name} {program.oldest} or later is needed. Install it: {install_command([program])}")


def install_command(programs: list[Program]) -> str:
    if sys.platform == "darwin":
        return f"brew install {' '.join(each.brew for each in programs)}"
    sudo = "sudo " if os.geteuid() else ""
    return f"{sudo}apt-get update && {sudo}apt-get install -y {' '.join(each.apt for each in programs)}"


def _installed(program: Program) -> Path | None:
    packaged = [folder for pattern in program.places for folder in sorted(glob(pattern), reverse=True)]
    for folder in [*packaged, *os.get_exec_path(), str(_cache(program) / "bin")]:
        path = shutil.which(program.name, path=folder)
        if path and _major_version(path) >= program.oldest:
            return Path(path).absolute()
    return None


def _fetched(program: Program) -> Path | None:
    conda = next(filter(None, map(shutil.which, ("micromamba", "mamba", "conda"))), None)
    if conda is None:
        return None
    prefix = _cache(program)
    prefix.parent.mkdir(parents=True, exist_ok=True)
    with prefix.with_suffix(".lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        if not _installed(program):
            click.echo(f"Installing {program.conda} from conda-forge into {prefix}", err=True)
            source = ["--override-channels", "-c", "conda-forge", f"{program.conda}>={program.oldest}"]
            subprocess.run([conda, "create", "-qy", "-p", prefix, *source], stdout=subprocess.DEVNULL)
    return _installed(program)


def _cache(program: Program) -> Path:
    return Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "ctxmesh" / program.conda


def _major_version(path: str) -> int:
    version = re.search(r"\d+", subprocess.run([path, "--version"], capture_output=True, text=True).stdout)
    return int(version[0]) if version else 0


if __name__ == "__main__":
    if missing := [each for each in (POSTGRES, REDIS) if not (_installed(each) or _fetched(each))]:
        print(install_command(missing))
