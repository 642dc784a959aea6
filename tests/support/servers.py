"""PostgreSQL and Redis as companies run them: behind PgBouncer, with a standby, with TLS, and over a poor network."""

import os
import shutil
import socket
import subprocess
import threading
from contextlib import ExitStack, contextmanager, suppress
from datetime import UTC, datetime, timedelta

from cryptography import x509
from cryptography.hazmat.primitives import hashes, serialization
from cryptography.hazmat.primitives.asymmetric import ec

from apps.devtools.stack import programs
from apps.devtools.stack.ports import HOST, free_port
from apps.devtools.stack.processes import Process
from apps.devtools.stack.servers import Postgres
from tests.support.platform import create_template, sql
from tests.support.programs import program
from tests.support.waiting import eventually


def by_port(port):
    """Return a `route` for a platform: the same URL, but to this port."""
    return lambda url: f"{url.rpartition(':')[0]}:{port}/{url.rpartition('/')[2]}"


@contextmanager
def pgbouncer(postgres, directory, mode):
    """Start PgBouncer and yield its port. It is as stock, but for where it listens, whom it lets in, and its mode."""
    port, users, config = free_port(), directory / "users.txt", directory / "pgbouncer.ini"
    users.write_text(f'"ctxmesh" "{postgres.password}"\n')
    config.write_text(
        f"[databases]\n* = host={HOST} port={postgres.port}\n[pgbouncer]\nlisten_addr = {HOST}\nlisten_port = {port}\n"
        f"unix_socket_dir =\nauth_file = {users}\npool_mode = {mode}\n"
    )
    unprivileged = ["--user=nobody"] if os.geteuid() == 0 else []
    process = Process("PgBouncer", [program("pgbouncer"), *unprivileged, config], directory / "pgbouncer.log")
    try:
        process.wait_until(lambda: "process up" in process.output())
        yield port
    finally:
        process.kill()


class Pair:
    """A migrated primary, and a standby that confirms each of its commits."""

    def __init__(self, directory, durable=False):
        self.primary = Postgres()
        self.standby = Postgres(password=self.primary.password)
        self._folders = {each.port: directory / f"postgres-{each.port}" for each in (self.primary, self.standby)}
        self._durable = durable

    def __enter__(self):
        with ExitStack() as self._stack:
            for folder in self._folders.values():
                folder.mkdir()
            self.start_primary()
            create_template(self.primary, self._folders[self.primary.port])
            for setting in ("wal_keep_size = '256MB'", "wal_retrieve_retry_interval = '200ms'"):
                sql(self.primary.url(), f"ALTER SYSTEM SET {setting}")
            self._add_standby()
            self._stack = self._stack.pop_all()
        return self

    def __exit__(self, *_):
        self._stack.close()

    def start_primary(self):
        self.primary_process = self._start(self.primary)

    def url(self, database="postgres"):
        """Return a URL that leads to whichever server takes writes."""
        hosts = f"{HOST}:{self.standby.port},{HOST}:{self.primary.port}"
        return f"postgresql://ctxmesh:{self.primary.password}@{hosts}/{database}?target_session_attrs=read-write"

    def promote(self):
        assert sql(self.standby.url(), "SELECT pg_promote()") == [(True,)]

    def swap(self):
        """After a promotion, once the old primary has stopped, put a new standby in its place."""
        self.primary, self.standby, self.primary_process = self.standby, self.primary, self._standby_process
        shutil.rmtree(self._folders[self.standby.port] / "postgres")
        self._add_standby()

    def _start(self, server):
        process = server.start(self._folders[server.port], durable=self._durable)
        self._stack.callback(process.stop)
        return process

    def _add_standby(self):
        data = self._folders[self.standby.port] / "postgres"
        backup = programs.locate(programs.POSTGRES).resolve().with_name("pg_basebackup")
        options = ["--write-recovery-conf", "--checkpoint=fast", "--no-sync"]
        subprocess.run([backup, "-d", self.primary.url(), "-D", data, *options], check=True)
        owner = (self._folders[self.primary.port] / "postgres").stat()
        for path in data.rglob("*"):
            os.chown(path, owner.st_uid, owner.st_gid)
        self._standby_process = self._start(self.standby)
        sql(self.primary.url(), "ALTER SYSTEM SET synchronous_standby_names = '*'")
        sql(self.primary.url(), "SELECT pg_reload_conf()")
        self.wait_until_in_step()

    def wait_until_in_step(self):
        query = "SELECT state, sync_state FROM pg_stat_replication"
        eventually(lambda: sql(self.primary.url(), query) == [("streaming", "sync")], timeout=120, interval=0.1)


@contextmanager
def redis_server(directory, *options):
    """Start a Redis with no password, which listens where `options` say."""
    arguments = [programs.locate(programs.REDIS), "--bind", HOST, "--save", "", *map(str, options)]
    process = Process("Redis", arguments, directory / "other-redis.log", cwd=directory)
    try:
        process.wait_until(lambda: "Ready to accept connections" in process.output())
        yield
    finally:
        process.kill()


def certificate(directory, host):
    """Return the paths of a self-signed certificate for `host`, and of its key."""
    key, now = ec.generate_private_key(ec.SECP256R1()), datetime.now(UTC)
    name = x509.Name([x509.NameAttribute(x509.NameOID.COMMON_NAME, host)])
    builder = x509.CertificateBuilder(name, name, key.public_key(), 1, now - timedelta(days=1), now + timedelta(days=1))
    signed = builder.add_extension(x509.SubjectAlternativeName([x509.DNSName(host)]), False).sign(key, hashes.SHA256())
    pem, paths = serialization.Encoding.PEM, (directory / "certificate.pem", directory / "key.pem")
    paths[0].write_bytes(signed.public_bytes(pem))
    paths[1].write_bytes(key.private_bytes(pem, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()))
    return paths


class Relay:
    """A TCP link to the loopback port `target`, which can be changed as a name in DNS can.

    A connection that has been cut stays open and carries nothing, for good. `cut_at` cuts the next to send those bytes.
    """

    def __init__(self, target):
        self.target, self.cut_at = target, None
        self._is_down, self._cuts, self._sockets = False, [], []
        self._listener = socket.create_server((HOST, 0))
        self.port = self._listener.getsockname()[1]

    def __enter__(self):
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *_):
        for each in (self._listener, *self._sockets):
            with suppress(OSError):
                each.shutdown(socket.SHUT_RDWR)
            each.close()

    @contextmanager
    def silence(self):
        """Cut every connection, and those that are made during the block."""
        self._is_down = True
        for cut in self._cuts:
            cut.set()
        try:
            yield
        finally:
            self._is_down = False

    def _accept(self):
        with suppress(OSError):
            while True:
                self._sockets.append(near := self._listener.accept()[0])
                self._cuts.append(cut := threading.Event())
                if not self._is_down:
                    self._sockets.append(far := socket.create_connection((HOST, self.target)))
                    for source, sink in ((near, far), (far, near)):
                        sink.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
                        threading.Thread(target=self._pump, args=(source, sink, cut), daemon=True).start()

    def _pump(self, source, sink, cut):
        with suppress(OSError):
            while (data := source.recv(65536)) and not cut.is_set():
                if self.cut_at and self.cut_at in data:
                    self.cut_at = None
                    cut.set()
                else:
                    sink.sendall(data)
        with suppress(OSError):
            if not cut.is_set():
                sink.shutdown(socket.SHUT_RDWR)
