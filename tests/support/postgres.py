"""A real PostgreSQL on loopback, in a temporary folder."""

import contextlib
import os
import shutil
import subprocess
import tempfile
import uuid
from pathlib import Path

import psycopg

from tests.support import needs
from tests.support.server import free_port


class Postgres:
    """A server that a test can stop and start again with its data intact."""

    def __init__(self, programs, folder):
        self._programs = programs
        self._folder = folder
        self._port = free_port()
        # PostgreSQL refuses to run as root.
        self._user = "postgres" if os.geteuid() == 0 else None
        if self._user:
            shutil.chown(folder, self._user)
        self._run("initdb", "--auth=trust", "--username=rayloom", "--encoding=UTF8", "--no-sync")

    def start(self):
        loopback_only = "-c listen_addresses=127.0.0.1 -c unix_socket_directories="
        options = f"-p {self._port} {loopback_only} -c fsync=off"
        self._run("pg_ctl", "start", "--wait", "-l", self._folder / "log", "-o", options)

    def stop(self):
        self._run("pg_ctl", "stop", "--wait", "--mode=fast")

    def new_database(self):
        """Creates an empty database, and returns its URL."""
        name = f"test_{uuid.uuid4().hex}"
        address = f"postgresql://rayloom:hunter2@127.0.0.1:{self._port}"
        with psycopg.connect(f"{address}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE DATABASE {name}")
        return f"{address}/{name}"

    def _run(self, program, *arguments):
        command = [self._programs / program, *arguments, "-D", self._folder / "data"]
        subprocess.run(
            command, user=self._user, cwd=self._folder, check=True, stdout=subprocess.DEVNULL
        )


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
