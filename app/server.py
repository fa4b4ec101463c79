"""Serve the application with Uvicorn."""

import socket
from collections.abc import Callable
from typing import override

import uvicorn

from pointproof.errors import InputError, PointproofError
from pointproof.settings import Settings
from pointproof.store import keys
from pointproof.store.database import Database

from .auth import is_loopback
from .main import create_app


class ApiServer(uvicorn.Server):
    """Serves until it is interrupted or, with `exit_without_workers`, until `check_workers` raises."""

    def __init__(
        self,
        settings: Settings,
        database: Database,
        check_workers: Callable[[], None],
        host: str = "127.0.0.1",
        port: int = 0,
        exit_without_workers: bool = False,
    ) -> None:
        with database.read() as session:
            if not (is_loopback(host) or settings.api_key or keys.has_keys(session)):
                raise InputError(
                    f"serving on {host} needs API keys: "
                    "run `pointproof keys create OWNER`, or set POINTPROOF_API_KEY"
                )
        app = create_app(settings, database, check_workers)
        self._service, self._exit_without_workers = app.state.service, exit_without_workers
        super().__init__(
            uvicorn.Config(app, host, port, ws="none", log_config=None, timeout_graceful_shutdown=5)
        )

    @override
    async def on_tick(self, counter: int) -> bool:
        try:
            if self._exit_without_workers:
                self._service.check_workers()
        except PointproofError:
            return True
        return await super().on_tick(counter)

    @override
    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        self._service.completion_watcher.is_closing = True  # long polls get a response, not a reset
        await super().shutdown(sockets)
