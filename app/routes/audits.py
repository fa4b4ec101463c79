"""Audits: a data set evaluated on a grid of models, attacks and defenses."""

import tempfile
from collections.abc import Iterator
from functools import partial
from itertools import islice
from typing import IO, Annotated

from fastapi import APIRouter, Path, Query, Response
from fastapi.responses import HTMLResponse, StreamingResponse

from pointproof.errors import NotFoundError
from pointproof.planning.plans import AuditPlan
from pointproof.report.documents import DOCUMENTS, Document
from pointproof.report.examples import load_corrupted_examples, select_examples
from pointproof.report.exports import format_results_csv, write_clouds
from pointproof.report.meshes import convert_to_clouds, write_meshes
from pointproof.report.page import render_report
from pointproof.specs.audits import AuditResult
from pointproof.specs.base import Text
from pointproof.specs.jobs import AuditRequest
from pointproof.specs.results import Sample
from pointproof.specs.status import Job, Page
from pointproof.store import jobs, records

from ..dependencies import JobId, Owner, ServiceDep
from ..downloads import SampleWithPlan, add_cloud_routes, build_attachment_headers, describe_download
from ..drafts import draft_audit
from ..serializers import load_audit_result
from ..submission import Submitter
from .jobs import Cursor, PageSize, add_job_routes

router = APIRouter(prefix="/audits", tags=["audits"])

_PathIndex = Annotated[int, Path(ge=0, lt=2**31)]
_REPORT_SECURITY_POLICY = "default-src 'none'; img-src data:; style-src 'unsafe-inline'"


@router.post("", status_code=202)
def post_audit(submitter: Submitter, request: AuditRequest) -> Job[AuditResult]:
    """Attack a data set, or evaluate existing adversarial clouds."""
    return submitter.submit_job(draft_audit(submitter.service, submitter.owner, request))


add_job_routes(router, "audit")


@router.get("/{job_id}/samples")
def list_samples(
    service: ServiceDep,
    owner: Owner,
    job_id: JobId,
    run: Annotated[int | None, Query(ge=0, lt=2**31, description="Only samples of a cell's `run`.")] = None,
    success: Annotated[
        bool | None, Query(description="Only samples that did, or did not, fool a model.")
    ] = None,
    model: Annotated[Text | None, Query(description="With `success`: this model, with `defense`.")] = None,
    defense: Text | None = None,
    limit: PageSize = 100,
    cursor: Cursor = None,
) -> Page[Sample]:
    """One row for each shape and run, including the clean run."""
    with service.database.read() as session:
        run_count = len(jobs.get_job(session, owner, "audit", job_id).plan["runs"])
        filters = [records.filter_from_cursor(*divmod(cursor or 0, run_count))]
        filters += [] if run is None else [records.filter_by_run(run)]
        filters += [] if success is None else [records.filter_by_success(success, model, defense)]
        samples = list(islice(records.iterate_samples(session, job_id, *filters), limit + 1))
    next_cursor = samples[limit].position * run_count + samples[limit].run if len(samples) > limit else None
    return Page(items=samples[:limit], next=next_cursor)


@router.get("/{job_id}/report.html", response_class=HTMLResponse)
def get_report(service: ServiceDep, owner: Owner, job_id: JobId) -> HTMLResponse:
    """A self-contained page. While the audit runs, it shows partial results."""
    with service.database.read() as session:
        job = jobs.get_job(session, owner, "audit", job_id)
        result = load_audit_result(session, job)
        examples = [
            example
            for sample in select_examples(records.iterate_samples(session, job_id))
            if (example := records.find_evaluated_sample(session, job_id, sample.position, sample.run))
        ]
        samples, load_inputs = (
            records.iterate_samples(session, job_id),
            partial(records.load_inputs, session, job_id),
        )
        examples += load_corrupted_examples(AuditPlan.model_validate(job.plan), result, samples, load_inputs)
    headers = {"Content-Security-Policy": _REPORT_SECURITY_POLICY}
    return HTMLResponse(render_report(result, examples), headers=headers)


@router.get("/{job_id}/results.csv", **describe_download("text/csv"))
def get_results(service: ServiceDep, owner: Owner, job_id: JobId) -> Response:
    """One row for each cell."""
    with service.database.read() as session:
        result = load_audit_result(session, jobs.get_job(session, owner, "audit", job_id))
    headers = build_attachment_headers("results.csv")
    return Response(format_results_csv(result), headers=headers, media_type="text/csv")


def _add_document_route(document: Document) -> None:
    @router.get(
        f"/{{job_id}}/{document.filename}",
        name=f"get_{document.filename.replace('.', '_')}",
        description=document.description,
        **describe_download(document.media_type),
    )
    def get_document(service: ServiceDep, owner: Owner, job_id: JobId) -> Response:
        with service.database.read() as session:
            result = load_audit_result(session, jobs.get_job(session, owner, "audit", job_id))
        headers = build_attachment_headers(document.filename)
        return Response(document.render(result), headers=headers, media_type=document.media_type)


for _document in DOCUMENTS.values():
    _add_document_route(_document)


@router.get("/{job_id}/adversarial.npz", **describe_download("application/zip"))
def get_clouds(service: ServiceDep, owner: Owner, job_id: JobId) -> StreamingResponse:
    """Every adversarial cloud, with the corresponding clean cloud."""
    with service.database.read() as session:
        job = jobs.get_job(session, owner, "audit", job_id)
        file = tempfile.TemporaryFile()  # noqa: SIM115  (closed by the response)
        plan, samples = AuditPlan.model_validate(job.plan), records.iterate_evaluated_samples(session, job.id)
        write_clouds(file, (convert_to_clouds(sample, plan) for sample in samples))
    return _stream_archive(file, "adversarial.npz")


@router.get("/{job_id}/meshes.zip", **describe_download("application/zip"))
def get_meshes(service: ServiceDep, owner: Owner, job_id: JobId) -> StreamingResponse:
    """Every adversarial mesh, as PLY."""
    with service.database.read() as session:
        job = jobs.get_job(session, owner, "audit", job_id)
        file = tempfile.TemporaryFile()  # noqa: SIM115  (closed by the response)
        write_meshes(file, records.iterate_evaluated_samples(session, job.id))
    return _stream_archive(file, "meshes.zip")


def _stream_archive(file: IO[bytes], filename: str) -> StreamingResponse:
    headers = build_attachment_headers(filename) | {"Content-Length": str(file.tell())}
    return StreamingResponse(_iterate_chunks(file), headers=headers, media_type="application/zip")


def _iterate_chunks(file: IO[bytes]) -> Iterator[bytes]:
    with file:
        file.seek(0)
        yield from iter(partial(file.read, 2**20), b"")


def load_audit_sample(
    service: ServiceDep, owner: Owner, job_id: JobId, position: _PathIndex, run: _PathIndex
) -> SampleWithPlan:
    with service.database.read() as session:
        job = jobs.get_job(session, owner, "audit", job_id)
        if (evaluated := records.find_evaluated_sample(session, job.id, position, run)) is None:
            raise NotFoundError(f"this audit has no sample at position {position} of run {run}")
        return evaluated, AuditPlan.model_validate(job.plan)


add_cloud_routes(router, "/{job_id}/samples/{position}/{run}", load_audit_sample)
