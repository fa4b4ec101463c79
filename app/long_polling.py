"""Long polling for job completion. One periodic query serves all waiting requests."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass, field

from sqlalchemy.exc import SQLAlchemyError
from starlette.concurrency import run_in_threadpool

from pointproof.specs.status import JobKind
from pointproof.store import jobs
from pointproof.store.database import Database

_POLL_INTERVAL_SECONDS = 0.02
# An audit runs for hours, and polling at the short interval costs about 10% of a core.
_AUDIT_POLL_INTERVAL_SECONDS = 0.25


@dataclass(frozen=True)
class _Waiter:
    job_id: str
    kind: JobKind
    completion_event: asyncio.Event = field(default_factory=asyncio.Event)


class JobCompletionWatcher:
    def __init__(self, database: Database) -> None:
        self.is_closing = False
        """Set at server shutdown, to end every wait."""
        self._database = database
        self._waiters: set[_Waiter] = set()
        self._polling_task: asyncio.Task[None] | None = None

    async def wait_for_completion(self, job_id: str, kind: JobKind, timeout_seconds: float) -> None:
        """Return when the job ends or is deleted, at the timeout or shutdown, or on a database error."""
        self._waiters.add(waiter := _Waiter(job_id, kind))
        if self._polling_task is None or self._polling_task.done():
            self._polling_task = asyncio.create_task(self._poll_jobs())
        try:
            with suppress(TimeoutError):
                await asyncio.wait_for(waiter.completion_event.wait(), timeout_seconds)
        finally:
            self._waiters.remove(waiter)

    async def _poll_jobs(self) -> None:
        clock, last_poll_time = asyncio.get_running_loop().time, -_AUDIT_POLL_INTERVAL_SECONDS
        while waiters := set(self._waiters):
            is_due = clock() - last_poll_time >= _AUDIT_POLL_INTERVAL_SECONDS
            if is_due or any(waiter.kind != "audit" for waiter in waiters):
                last_poll_time = clock()
                unfinished_ids = await run_in_threadpool(self._filter_unfinished, {w.job_id for w in waiters})
                for waiter in waiters:
                    if waiter.job_id not in unfinished_ids:
                        waiter.completion_event.set()
            await asyncio.sleep(_POLL_INTERVAL_SECONDS)

    def _filter_unfinished(self, job_ids: set[str]) -> set[str]:
        # After a database error, each request repeats its own query and reports the error.
        with suppress(SQLAlchemyError), self._database.read() as session:
            return set() if self.is_closing else jobs.filter_unfinished(session, job_ids)
        return set()
