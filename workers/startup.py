"""The report that a worker's child process sends to its parent once it has started."""

import socket
import uuid

from pydantic import BaseModel


class StartupReport(BaseModel):
    error: str | None = None
    """Why the process cannot execute tasks."""
    gpu_count: int = 0


def generate_worker_name() -> str:
    return f"{uuid.uuid4().hex[:8]}@{socket.gethostname()}"
