"""Private PostgreSQL and Redis servers: on loopback only, and behind a password."""

import os
import pwd
import secrets
import shutil
import signal
import stat
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import psycopg

from apps.devtools.stack import programs
from apps.devtools.stack.ports import HOST, free_port
from apps.devtools.stack.processes import Process


@dataclass
class Postgres:
    port: int = field(default_factory=free_port)
    password: str = field(default_factory=secrets.token_hex, repr=False)

    def url(self, database: str = "postgres") -> str:
        return f"postgresql://ctxmesh:{self.password}@{HOST}:{self.port}/{database}"

    def start(self, directory: Path, *, durable: bool = True) -> Process:
        """Serve the data in `directory`, which is made on first use. Tests give up durability for speed."""
        postgres = programs.locate(programs.POSTGRES).resolve()
        data = directory / "postgres"
        if not data.exists():
            self._create(postgres.with_name("initdb"), data, durable)
        settings = {
            "listen_addresses": HOST,
            "port": self.port,
            "unix_socket_directories": "",
            "max_connections": 300,
            "fsync": "on" if durable else "off",
        }
        process = _run_unprivileged(postgres, [f"--{name}={value}" for name, value in settings.items()], data)
        process.wait_until(self._answers)
        return process

    def _create(self, initdb: Path, data: Path, durable: bool) -> None:
        # Made aside and renamed, so that an interrupted first start leaves nothing that looks like a database.
        draft = data.with_suffix(".new")
        shutil.rmtree(draft, ignore_errors=True)
        draft.mkdir(mode=0o700)
        arguments = ["--username=ctxmesh", "--auth=scram-sha-256", "--encoding=UTF8", "--locale=C"]
        reader, writer = os.pipe()
        with open(reader) as password:
            with open(writer, "w") as pipe:
                pipe.write(self.password)
            arguments += [f"--pwfile=/dev/fd/{reader}", *([] if durable else ["--no-sync"])]
            _run_unprivileged(initdb, arguments, draft, password.fileno()).finish()
        draft.rename(data)

    def _answers(self) -> bool:
        try:
            psycopg.connect(self.url(), connect_timeout=2).close()
        except psycopg.OperationalError:
            return False
        return True


@dataclass
class Redis:
    port: int = field(default_factory=free_port)
    password: str = field(default_factory=secrets.token_hex, repr=False)

    @property
    def url(self) -> str:
        return f"redis://:{self.password}@{HOST}:{self.port}/0"

    def start(self, directory: Path) -> Process:
        """Start a server that saves nothing, since all that Redis holds can be made again from PostgreSQL."""
        config = directory / "redis.conf"
        config.touch(mode=0o600)
        config.write_text(f'bind {HOST}\nport {self.port}\nrequirepass {self.password}\nsave ""\n')
        arguments = [programs.locate(programs.REDIS), config.absolute()]
        process = Process("Redis", arguments, directory / "redis.log", cwd=directory, env=_plain_environment())
        process.wait_until(lambda: "Ready to accept connections" in process.output())
        return process


def _run_unprivileged(program: Path, arguments: list[str], data: Path, *descriptors: int) -> Process:
    """Run one of PostgreSQL's programs, which refuse to be root, on `data`, which may lie where only root can go."""
    folder = os.open(data, os.O_RDONLY)
    command: list[str | Path] = [program, *arguments, "-D", data.absolute()]
    options: dict[str, Any] = {"env": _plain_environment(), "cwd": "/", "pass_fds": descriptors}
    if os.geteuid() == 0 and all(parent.stat().st_mode & stat.S_IXOTH for parent in program.parents):
        # An inherited descriptor reaches the folder without passing through those above it.
        nobody = pwd.getpwnam("nobody")
        for each in (folder, *descriptors):
            os.fchown(each, nobody.pw_uid, nobody.pw_gid)
        command[-1] = f"/proc/self/fd/{folder}"
        options.update(user=nobody.pw_uid, group=nobody.pw_gid, extra_groups=[], pass_fds=(folder, *descriptors))
    elif os.geteuid() == 0:
        # Only root can reach the program itself. In a user namespace it keeps root's files but not root's number.
        command = ["unshare", "--user", *command]
    try:
        log = data.with_name("postgres.log")
        return Process("PostgreSQL", command, log, stop_signal=signal.SIGINT, orphan_signal=signal.SIGINT, **options)
    finally:
        os.close(folder)


def _plain_environment() -> dict[str, str]:
    """Return an environment with none of the user's secrets, PG* settings or locale."""
    return {"PATH": os.environ.get("PATH", os.defpath), "LC_ALL": "C"}
