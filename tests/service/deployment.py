"""The service as an operator runs it: real processes, started by the command line."""

import json
import os
import re
import socket
import subprocess
import sys
from contextlib import closing, suppress
from http.client import HTTPConnection
from pathlib import Path

import httpx
import psutil
from sqlalchemy import text

import pointproof
from pointproof.settings import Settings
from pointproof.store.database import Database
from tests.service.servers import Redis, find_free_port, wait_until

_COMMAND = [sys.executable, "-m", "pointproof"]
MODEL = "pointnet-modelnet40"
PLUGIN = Path(__file__).parents[2] / "examples" / "plugin"


class Deployment:
    def __init__(self, directory, postgres=None, workers=2, api=True, **environment):
        self.directory, self.port, self.redis = directory, find_free_port(), postgres and Redis()
        self.url, self.log_path = f"http://127.0.0.1:{self.port}", directory / "service.log"
        settings = {"home": str(directory), "threads": "1"}
        if postgres:
            settings |= {"database_url": postgres.create_database(), "broker_url": self.redis.url}
        self.environment = (
            os.environ | {f"POINTPROOF_{key.upper()}": value for key, value in settings.items()} | environment
        )
        self.database, self._processes = Database(Settings(**settings)), []
        self.workers = [self.start_process("worker") for _ in range(workers if postgres else 0)]
        self.http = httpx.Client(base_url=self.url, timeout=120, trust_env=False)
        self.client = pointproof.Client(self.url)
        if api:
            try:
                self.start_api()
            except BaseException:  # no caller has this object, so none can stop its processes
                self.close()
                raise

    def start_process(self, *arguments, output=None):
        """`output` is a file descriptor to write to, in place of the log."""
        with self.log_path.open("ab") as log:
            process = psutil.Popen(
                [*_COMMAND, *arguments],
                env=self.environment,
                stdout=output or log,
                stderr=output or log,
                cwd=self.directory,
            )
        self._processes.append(process)
        return process

    def start_api(self):
        self.api = self.start_process("serve", "--port", str(self.port))
        wait_until(
            lambda: self.api.poll() is not None or self.http.get("/ready").is_success,
            timeout=300,
            ignored_exceptions=httpx.TransportError,
        )
        assert self.api.poll() is None, self.log_path.read_text()

    def replace_dead_workers(self):
        self.workers = [
            worker if worker.poll() is None else self.start_process("worker") for worker in self.workers
        ]

    def connect(self):
        """Open a raw socket, for requests that an HTTP client cannot send."""
        return socket.create_connection(("127.0.0.1", self.port), timeout=60)

    def send_headers_only(self, path, length):
        """Send an upload's headers without its body, and return the response."""
        form = {"Content-Type": "multipart/form-data; boundary=b", "Content-Length": str(length)}
        with closing(HTTPConnection("127.0.0.1", self.port, timeout=60)) as connection:
            connection.request("POST", path, headers=form)
            response = connection.getresponse()
            return httpx.Response(response.status, headers=response.getheaders(), content=response.read())

    def post_file(self, path, name, content, spec=None, **options):
        data = {} if spec is None else {"spec": spec if isinstance(spec, str) else json.dumps(spec)}
        return self.http.post(path, files={"file": (name, content)}, data=data, **options)

    def read_log_records(self):
        """Parse the log, except its last line, which may be incomplete."""
        return [
            json.loads(line) for line in self.log_path.read_text().split("\n")[:-1] if line.startswith("{")
        ]

    def run_command(self, *arguments):
        command = [*_COMMAND, *map(str, arguments)]
        return subprocess.run(
            command, env=self.environment, capture_output=True, text=True, cwd=self.directory
        )

    def fetch_rows(self, query, **parameters):
        with self.database.read() as session:
            return session.execute(text(query), parameters).all()

    def list_worker_processes(self):
        """Return the child processes that execute tasks."""
        children = [
            child
            for parent in self.workers or [self.api]
            if parent.poll() is None
            for child in parent.children()
        ]
        helper_pattern = re.compile("_tracker|to_process")
        return [
            child for child in children if is_alive(child) and not helper_pattern.search(str(child.cmdline()))
        ]

    def close(self):
        self.client.close()
        self.http.close()
        self.database.engine.dispose()
        for process in self._processes:
            with suppress(psutil.NoSuchProcess):
                for member in [process, *process.children(recursive=True)]:
                    member.kill()
            process.wait()
        if self.redis:
            self.redis.stop()


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False
