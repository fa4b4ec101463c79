"""The parent's handle on a polling worker: a child of the embedded deployment, or a prediction process.

This module has no heavy imports, so the child can import torch while the parent imports the API.
"""

import subprocess
import sys
from contextlib import suppress
from typing import IO, cast

from pointproof.settings import Settings

from .startup import StartupReport, generate_worker_name

_EXTERNAL_KILL_CODES = (-9, -15)  # SIGKILL and SIGTERM


class WorkerProcess:
    def __init__(self, predictions_only: bool = False) -> None:
        self.name = generate_worker_name()
        # In a new session, so that Ctrl-C reaches only the parent and does not count as a crash.
        self._process = subprocess.Popen(
            [
                sys.executable,
                "-P",
                "-m",
                f"{__package__}.polling",
                self.name,
                *["--predictions-only"] * predictions_only,
            ],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            start_new_session=True,
        )

    def start_polling(self, settings: Settings) -> StartupReport | None:
        """Send `settings`, and wait for the child's report. Return None if it was killed before reporting."""
        with suppress(BrokenPipeError):
            print(settings.model_dump_json(), file=self._process.stdin, flush=True)
        if line := cast(IO[str], self._process.stdout).readline():
            return StartupReport.model_validate_json(line)
        if (exit_code := self._process.wait()) in _EXTERNAL_KILL_CODES:
            return None
        return StartupReport(
            error=f"the worker exited with code {exit_code} at startup: see its standard error"
        )

    def wait(self) -> int:
        return self._process.wait()

    def has_exited(self) -> bool:
        return self._process.poll() is not None

    def kill(self) -> None:
        self._process.kill()

    def close(self) -> None:
        """Kill the child, reap it and close its pipes."""
        with suppress(BrokenPipeError), self._process:
            self.kill()
