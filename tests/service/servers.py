"""Temporary Postgres and Redis on loopback."""

import os
import shutil
import socket
import subprocess
import tempfile
import time
from pathlib import Path

import psycopg
import pytest
import redis


def find_free_port():
    with socket.create_server(("127.0.0.1", 0)) as listener:
        return listener.getsockname()[1]


def wait_until(predicate, timeout=60, ignored_exceptions=()):
    """Poll `predicate`, and return its first truthy result."""
    deadline = time.monotonic() + timeout
    while True:
        try:
            if result := predicate():
                return result
        except ignored_exceptions:
            pass
        assert time.monotonic() < deadline, f"{predicate} stayed false for {timeout} s"
        time.sleep(0.05)


def find_executable(name):
    debian_paths = sorted(Path("/usr/lib/postgresql").glob(f"*/bin/{name}"))
    return (
        shutil.which(name)
        or (debian_paths and str(debian_paths[-1]))
        or pytest.skip(f"{name} is not installed")
    )


class Postgres:
    def __init__(self):
        self._initdb, self._pg_ctl = find_executable("initdb"), find_executable("pg_ctl")
        self._data_directory, self.port, self._database_count = (
            tempfile.mkdtemp(prefix="pointproof-"),
            find_free_port(),
            0,
        )
        self._server_url = f"postgresql://test@127.0.0.1:{self.port}"
        # Postgres refuses to run as root.
        self._user = "nobody" if hasattr(os, "geteuid") and os.geteuid() == 0 else None
        if self._user:
            shutil.chown(self._data_directory, self._user)
        self._run_command(
            self._initdb, "--username=test", "--auth=trust", "--encoding=UTF8", "--locale=C", "--no-sync"
        )
        self.start()

    def _run_command(self, *command):
        command = [*command, "-D", self._data_directory]
        subprocess.run(
            command, user=self._user, cwd=self._data_directory, check=True, stdout=subprocess.DEVNULL
        )

    def start(self):
        options = f"-p {self.port} -h 127.0.0.1 -k {self._data_directory} -c fsync=off"
        self._run_command(self._pg_ctl, "start", "--wait", "-o", options, "-l", f"{self._data_directory}/log")

    def stop(self):
        self._run_command(self._pg_ctl, "stop", "--wait", "--mode=immediate")

    def remove(self):
        self.stop()
        shutil.rmtree(self._data_directory)

    def create_database(self):
        return f"{self._server_url}/{self._create_object('DATABASE')}"

    def create_schema(self):
        """Return the URL of an empty schema, which is much cheaper to create than a database."""
        return f"{self._server_url}/postgres?options=-csearch_path%3D{self._create_object('SCHEMA')}"

    def _create_object(self, object_type):
        self._database_count += 1
        with psycopg.connect(f"{self._server_url}/postgres", autocommit=True) as connection:
            connection.execute(f"CREATE {object_type} test_{self._database_count}")
        return f"test_{self._database_count}"


class Redis:
    """Persistence is disabled, so a restart empties it."""

    def __init__(self):
        self._executable, self.port = find_executable("redis-server"), find_free_port()
        self.url = f"redis://127.0.0.1:{self.port}/0"
        self.start()

    def start(self):
        command = [self._executable, "--bind", "127.0.0.1", "--port", str(self.port), "--save", ""]
        self._process = subprocess.Popen(command, stdout=subprocess.DEVNULL)
        wait_until(redis.Redis.from_url(self.url).ping, ignored_exceptions=redis.ConnectionError)

    def stop(self):
        self._process.kill()
        self._process.wait()
