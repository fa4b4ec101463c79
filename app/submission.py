"""Store a job draft in one transaction, and notify the workers after the commit."""

import hashlib
import io
import logging
import uuid
from collections.abc import Sequence
from contextlib import nullcontext
from dataclasses import dataclass
from typing import Annotated, Any

from fastapi import Depends, Request, Response
from sqlalchemy.exc import IntegrityError

from pointproof.errors import ConflictError
from pointproof.planning.plans import Plan, TaskSpec
from pointproof.specs.status import Job
from pointproof.store import blobs, catalog, jobs, records
from pointproof.store.tables import JobRow

from .dependencies import IdempotencyKey, Owner, ServiceDep
from .drafts import JobDraft
from .serializers import build_job_response

_logger = logging.getLogger(__name__)


@dataclass
class _JobSubmitter:
    service: ServiceDep
    owner: Owner
    request: Request
    response: Response
    idempotency_key: IdempotencyKey = None

    def submit_job(self, draft: JobDraft, reuse_upload: bool = False) -> Job[Any]:
        """Create the job, or return the existing one that has this request's idempotency key.

        With `reuse_upload`, an earlier version that was uploaded identically is returned too.
        """
        plan, tasks = draft.plan, draft.plan.build_tasks()
        self.service.settings.limits.check(max_task_passes=int(max(task.cost for task in tasks)))
        self.service.check_workers()
        fingerprint = f"{plan.kind} {draft.spec.model_dump_json()} {plan.input_sha256 if draft.file else ''}"
        job = JobRow(
            id=str(uuid.uuid4()),
            owner=self.owner,
            kind=plan.kind,
            idempotency_key=self.idempotency_key,
            request_sha256=hashlib.sha256(fingerprint.encode()).hexdigest(),
            filename=draft.file.filename if draft.file else None,
            spec=draft.spec.model_dump(mode="json"),
            plan=plan.model_dump(mode="json"),
            warnings=list(draft.warnings),
        )
        try:
            job_response = (
                self._find_existing_job(job)
                or (self._find_identical_upload(job) if reuse_upload else None)
                or self._store_job(job, draft, tasks)
            )
        except IntegrityError:  # a concurrent request used the idempotency key, or deleted an input
            if (existing_job := self._find_existing_job(job)) is None:
                raise ConflictError(blobs.DELETED_INPUT_MESSAGE) from None
            job_response = existing_job
        self.response.headers["Location"] = f"{self.request.url.path}/{job_response.id}"
        return job_response

    def _find_existing_job(self, job: JobRow) -> Job[Any] | None:
        if not job.idempotency_key:
            return None
        with self.service.database.read() as session:
            existing_job = jobs.find_by_idempotency_key(session, self.owner, job.idempotency_key)
            if existing_job and existing_job.request_sha256 != job.request_sha256:
                raise ConflictError("that Idempotency-Key was used for a different request: send a new one")
            return build_job_response(session, existing_job) if existing_job else None

    def _find_identical_upload(self, job: JobRow) -> Job[Any] | None:
        with self.service.database.read() as session:
            existing_job = catalog.find_identical_upload(session, job)
            return build_job_response(session, existing_job) if existing_job else None

    def _store_job(self, job: JobRow, draft: JobDraft, tasks: Sequence[TaskSpec]) -> Job[Any]:
        database, file = self.service.database, draft.file
        with database.read() as session:
            added_bytes = file.content.seek(0, io.SEEK_END) if file else 0
            self.service.quota_checker.check_quota(session, self.owner, added_bytes)
        staging = blobs.stage_blob(database, file.content, file.digest) if file else nullcontext()
        with staging, database.write() as session:
            jobs.check_job_quota(session, self.owner, self.service.settings.limits.max_queued_jobs)
            queued_task_count = jobs.create_job(session, job, tasks)
            if isinstance(draft.plan, Plan):
                catalog.add_weight_references(session, job.id, draft.plan.model_versions.values())
            records.add_entries(session, job.id, draft.entries)
            if file:
                blobs.put_blob(session, job.id, file.content, file.digest)
            else:
                records.add_entry_references(session, job.id)
            if draft.clouds_from:
                records.copy_clouds(session, draft.clouds_from, job.id)
            job_response = build_job_response(session, job, include_result=False)
        self.service.notify_workers(queued_task_count)
        _logger.info("job accepted", extra={"job": job.id, "kind": job.kind, "owner": self.owner})
        return job_response


Submitter = Annotated[_JobSubmitter, Depends()]
