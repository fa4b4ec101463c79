"""The routes that every kind of job has: list, poll, cancel, resume and delete."""

import time
from typing import Annotated, Any

from fastapi import APIRouter, Query, Request
from starlette.concurrency import run_in_threadpool

from pointproof.specs.status import TERMINAL_STATUSES, Job, JobKind, Page, Status, get_job_type
from pointproof.store import deletion, jobs

from ..dependencies import JobId, Owner, ServiceContext, ServiceDep
from ..serializers import build_job_response

WaitSeconds = Annotated[
    float, Query(ge=0, le=3600, description="Seconds to wait for the job to end before responding.")
]
PageSize = Annotated[int, Query(ge=1, le=500)]
Cursor = Annotated[int | None, Query(ge=0, lt=2**62, description="The previous page's `next`.")]
_IncludeResult = Annotated[bool, Query(description="False omits `result`, which is large for an audit.")]

_DISCONNECT_CHECK_SECONDS = 1


async def poll_job(
    request: Request,
    service: ServiceContext,
    owner: str,
    kind: JobKind,
    job_id: str,
    timeout_seconds: float,
    include_result: bool = True,
) -> Job[Any]:
    """Return the job once it has ended, or in its current state after `timeout_seconds`."""

    def fetch_job(include_unfinished: bool) -> Job[Any] | None:
        service.check_workers()
        with service.database.read() as session:
            job = jobs.get_job(session, owner, kind, job_id)
            if include_unfinished or job.status in TERMINAL_STATUSES:
                return build_job_response(session, job, include_result)
        return None

    watcher = service.completion_watcher
    deadline, timed_out = time.monotonic() + timeout_seconds, not timeout_seconds
    while not (job_response := await run_in_threadpool(fetch_job, timed_out)):
        await watcher.wait_for_completion(
            job_id, kind, min(deadline - time.monotonic(), _DISCONNECT_CHECK_SECONDS)
        )
        timed_out = time.monotonic() >= deadline or watcher.is_closing or await request.is_disconnected()
    return job_response


def add_job_routes(
    router: APIRouter, kind: JobKind, list_path: str = "", include_poll_route: bool = True
) -> None:
    job_type = get_job_type(kind)

    @router.get(list_path, response_model=Page.__class_getitem__(job_type), name=f"list_{kind}_jobs")
    def list_jobs(
        service: ServiceDep,
        owner: Owner,
        status: Status | None = None,
        limit: PageSize = 50,
        cursor: Cursor = None,
    ) -> Page[Job[Any]]:
        """Newest first. Audits and data sets are listed without their results."""
        include_results = kind not in ("audit", "dataset")
        with service.database.read() as session:
            rows = jobs.list_jobs(session, owner, kind, status, cursor, limit + 1, include_results)
            items = [build_job_response(session, row, include_results) for row in rows[:limit]]
        return Page(items=items, next=rows[limit - 1].sequence_number if len(rows) > limit else None)

    if include_poll_route:

        @router.get("/{job_id}", response_model=job_type, name=f"get_{kind}")
        async def get_job(
            request: Request,
            service: ServiceDep,
            owner: Owner,
            job_id: JobId,
            wait: WaitSeconds = 0,
            result: _IncludeResult = True,
        ) -> Job[Any]:
            return await poll_job(request, service, owner, kind, job_id, wait, result)

    @router.post("/{job_id}/cancel", response_model=job_type, name=f"cancel_{kind}")
    def cancel_job(service: ServiceDep, owner: Owner, job_id: JobId) -> Job[Any]:
        """Stop the job and keep its progress. A job that has succeeded or failed gives 409."""
        with service.database.write() as session:
            job = jobs.get_job(session, owner, kind, job_id, lock=True)
            if job.status != "canceled":
                jobs.stop_job(session, job, "canceled")
            return build_job_response(session, job, include_result=False)

    @router.post("/{job_id}/resume", response_model=job_type, status_code=202, name=f"resume_{kind}")
    def resume_job(service: ServiceDep, owner: Owner, job_id: JobId) -> Job[Any]:
        """Requeue the unfinished tasks of a canceled or failed job."""
        with service.database.write() as session:
            job = jobs.get_job(session, owner, kind, job_id, lock=True)
            jobs.check_job_quota(session, owner, service.settings.limits.max_queued_jobs)
            queued_task_count = jobs.resume_job(session, job)
            job_response = build_job_response(session, job, include_result=False)
        service.notify_workers(queued_task_count)
        return job_response

    @router.delete("/{job_id}", status_code=204, name=f"delete_{kind}")
    def delete_job(service: ServiceDep, owner: Owner, job_id: JobId) -> None:
        """Stop the job if it is running, and delete it with its data."""
        with service.database.read() as session:
            jobs.get_job(session, owner, kind, job_id)
        deletion.delete_job(service.database, job_id)
