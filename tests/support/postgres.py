"""A real PostgreSQL, and a real PgBouncer before it, on loopback and in temporary folders."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg
from sqlalchemy import make_url

from tests.support import needs
from tests.support.server import eventually, free_port, running

# PostgreSQL and PgBouncer refuse to run as root.
_USER = "postgres" if os.geteuid() == 0 else None


class Postgres:
    """A server that a test can stop and start again with its data intact."""

    def __init__(self, programs, folder):
        self._programs = programs
        self._folder = folder
        self._port = free_port()
        if _USER:
            shutil.chown(folder, _USER)
        self._run("initdb", "--auth=trust", "--username=rayloom", "--encoding=UTF8", "--no-sync")

    def start(self):
        loopback_only = "-c listen_addresses=127.0.0.1 -c unix_socket_directories="
        options = f"-p {self._port} {loopback_only} -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "-l", self._folder / "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=fast")

    def new_database(self, copy_of=None):
        """Creates a database, and returns its URL. It is empty, unless another's URL is given."""
        template = make_url(copy_of).database if copy_of else "template1"
        name = f"test_{uuid.uuid4().hex}"
        address = f"postgresql://rayloom:hunter2@127.0.0.1:{self._port}"
        with psycopg.connect(f"{address}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name} TEMPLATE {template}")
        return f"{address}/{name}"

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments, "-D", self._folder / "data"]
        subprocess.run(command, user=_USER, cwd=self._folder, check=True, stdout=subprocess.DEVNULL)


@contextlib.contextmanager
def running_postgres():
    # Debian keeps the server's programs off the PATH.
    debian_installs = Path("/usr/lib/postgresql").glob("*/bin/initdb")
    initdb = shutil.which("initdb") or max(debian_installs, default=None)
    if not initdb:
        needs.lacking("PostgreSQL's server is not installed")
    with tempfile.TemporaryDirectory() as folder:
        server = Postgres(Path(initdb).resolve().parent, Path(folder))
        server.start()
        try:
            yield server
        finally:
            server.stop()


@contextlib.contextmanager
def running_pgbouncer(database_url):
    """Gives a URL that reaches the database through one connection, pooled by transaction."""
    command = [needs.program("pgbouncer")]
    if _USER:
        command.append(f"--user={_USER}")
    direct = make_url(database_url)
    pooled = direct.set(port=free_port())
    with tempfile.TemporaryDirectory() as folder:
        config = Path(folder, "pgbouncer.ini")
        config.write_text(
            "[databases]\n"
            f"{direct.database} = host={direct.host} port={direct.port} user={direct.username}\n"
            "[pgbouncer]\n"
            f"listen_addr = {pooled.host}\n"
            f"listen_port = {pooled.port}\n"
            "unix_socket_dir =\n"
            "auth_type = any\n"
            "pool_mode = transaction\n"
            "default_pool_size = 1\n"
        )
        log = Path(folder, "log")
        with running([*command, config], log) as process:
            eventually(lambda: "process up" in log.read_text() or process.poll() is not None)
            assert process.poll() is None, log.read_text()
            yield pooled.render_as_string(hide_password=False)
