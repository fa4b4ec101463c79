"""Attacks and predictions: the jobs on one uploaded shape."""

from typing import Annotated, Any

from fastapi import APIRouter, Form, UploadFile
from pydantic import Json
from starlette.concurrency import run_in_threadpool

from pointproof.errors import ConflictError
from pointproof.planning.plans import AttackPlan
from pointproof.specs.jobs import AttackRequest, PredictionRequest
from pointproof.specs.results import AttackResult, PredictionResult
from pointproof.specs.status import Job
from pointproof.store import jobs, records

from ..dependencies import FieldOrFile, JobId, Owner, ServiceDep
from ..downloads import SampleWithPlan, add_cloud_routes
from ..drafts import draft_shape_job
from ..submission import Submitter
from ..upload_parsing import parse_uploaded_shape
from .jobs import add_job_routes

attack_router = APIRouter(prefix="/attacks", tags=["attacks"])
prediction_router = APIRouter(prefix="/predictions", tags=["predictions"])


@attack_router.post("", status_code=202)
async def post_attack(
    submitter: Submitter,
    file: UploadFile,
    spec: Annotated[Json[AttackRequest] | None, FieldOrFile, Form()] = None,
) -> Job[AttackResult]:
    """Attack a mesh or a cloud. `spec` is optional, since each of its fields has a default."""
    return await _submit_shape(submitter, spec or AttackRequest(), file)


@prediction_router.post("", status_code=202)
async def post_prediction(
    submitter: Submitter,
    file: UploadFile,
    spec: Annotated[Json[PredictionRequest] | None, FieldOrFile, Form()] = None,
) -> Job[PredictionResult]:
    """Classify a mesh or a cloud."""
    return await _submit_shape(submitter, spec or PredictionRequest(), file)


async def _submit_shape(
    submitter: Submitter, request: AttackRequest | PredictionRequest, file: UploadFile
) -> Job[Any]:
    shape = await parse_uploaded_shape(file, submitter.service.settings.limits)
    draft = await run_in_threadpool(draft_shape_job, submitter.service, submitter.owner, request, file, shape)
    return await run_in_threadpool(submitter.submit_job, draft)


def load_attack_sample(service: ServiceDep, owner: Owner, job_id: JobId) -> SampleWithPlan:
    with service.database.read() as session:
        job = jobs.get_job(session, owner, "attack", job_id)
        if job.status != "succeeded":
            raise ConflictError(f"this attack is {job.status}, and has no clouds")
        return next(records.iterate_evaluated_samples(session, job.id)), AttackPlan.model_validate(job.plan)


add_job_routes(attack_router, "attack")
add_job_routes(prediction_router, "prediction")
add_cloud_routes(attack_router, "/{job_id}", load_attack_sample)
