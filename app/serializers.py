"""Convert stored jobs to API responses."""

from typing import Any

from sqlalchemy.orm import Session

from pointproof.analysis.summary import Summary
from pointproof.planning.plans import AuditPlan
from pointproof.specs.audits import AuditResult
from pointproof.specs.status import Job, get_job_type
from pointproof.store import progress, records
from pointproof.store.tables import JobRow


def build_job_response(session: Session, job: JobRow, include_result: bool = True) -> Job[Any]:
    result = None
    if include_result:
        result = load_audit_result(session, job) if job.kind == "audit" else job.result
    computed_fields = {
        "progress": progress.compute_progress(session, job),
        "seconds_left": progress.estimate_seconds_left(session, job),
        "waiting_for": progress.describe_wait(session, job),
        "result": result,
    }
    stored_fields = {name: getattr(job, name) for name in Job.model_fields if name not in computed_fields}
    return get_job_type(job.kind)(**stored_fields, **computed_fields)  # type: ignore[no-any-return]


def load_audit_result(session: Session, job: JobRow) -> AuditResult:
    """Return the final result, or a partial one from the samples that are stored so far."""
    if job.result:
        return AuditResult.model_validate(job.result)
    summary = Summary(AuditPlan.model_validate(job.plan), records.iterate_samples(session, job.id))
    return summary.build_result(complete=False)
