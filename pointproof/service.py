"""Run the service: the API and, without a broker, its embedded workers.

Imports are deferred until the first worker has been spawned, since its import of torch takes the longest.
"""

import secrets
import socket
import threading
from collections.abc import Callable, Iterator
from contextlib import ExitStack, closing, contextmanager
from pkgutil import resolve_name
from typing import TYPE_CHECKING

from pointproof.errors import PointproofError
from pointproof.logs import configure_logs
from pointproof.settings import Settings

if TYPE_CHECKING:
    from pointproof.client import Client
    from pointproof.store.database import Database

_API_SERVER = "pointproof.app.server:ApiServer"


def serve(settings: Settings, host: str, port: int) -> None:
    """Serve until interrupted. Raises PointproofError if the embedded workers have no usable device."""
    configure_logs(settings.log_level)
    with _start_backend(settings) as (database, check_workers):
        server = resolve_name(_API_SERVER)(
            settings, database, check_workers, host, port, exit_without_workers=True
        )
        check_workers()
        server.run()
        check_workers()


@contextmanager
def start_private_service(settings: Settings | None = None) -> Iterator[Client]:
    """Start a service for this process only, on a free port and with a random API key."""
    settings = (settings or Settings()).model_copy(
        update={"api_key": secrets.token_urlsafe(32), "log_level": "ERROR"}
    )
    with (
        _start_backend(settings) as (database, check_workers),
        socket.create_server(("127.0.0.1", 0)) as listener,
    ):
        from pointproof.client import Client

        # Asyncio sets TCP_NODELAY only on its own sockets. Without it, each response waits 40 ms for an ACK.
        listener.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)

        def check_ready() -> None:
            check_workers()
            if server.should_exit:  # interrupted while a POST waited for the worker: queue no orphaned job
                raise PointproofError("the service is shutting down")

        server = resolve_name(_API_SERVER)(settings, database, check_ready)
        thread = threading.Thread(target=server.run, args=[[listener]], daemon=True)
        thread.start()
        try:
            with Client(f"http://127.0.0.1:{listener.getsockname()[1]}", settings.api_key) as client:
                yield client
        finally:
            server.should_exit = True
            thread.join()


@contextmanager
def _start_backend(settings: Settings) -> Iterator[tuple[Database, Callable[[], None]]]:
    """Yield the migrated database, and a function that waits for a usable worker or raises the cause."""
    with ExitStack() as stack:
        if not settings.broker_url:
            process = stack.enter_context(closing(resolve_name("pointproof.workers.process:WorkerProcess")()))
        from pointproof.store.database import open_database

        database = open_database(settings)
        if settings.broker_url:
            yield database, lambda: None
        else:
            supervisor = resolve_name("pointproof.workers.embedded:WorkerSupervisor")(settings, process)
            yield database, stack.enter_context(closing(supervisor)).check_workers
