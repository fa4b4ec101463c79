"""Models and data sets: uploaded as jobs, validated by a worker, then addressed by name and version."""

from typing import Annotated

from fastapi import APIRouter, Form, Path, Query, Request, Response, UploadFile
from pydantic import Json
from starlette.concurrency import run_in_threadpool

from pointproof import zoo
from pointproof.errors import NotFoundError
from pointproof.planning.planner import resolve_zoo_model
from pointproof.planning.plans import ModelVersion
from pointproof.specs.base import REFERENCE
from pointproof.specs.cards import Card
from pointproof.specs.jobs import DatasetRequest
from pointproof.specs.results import DatasetResult, ModelResult
from pointproof.specs.status import Job
from pointproof.store import blobs, catalog

from ..dependencies import FieldOrFile, Owner, ServiceContext, ServiceDep
from ..downloads import build_attachment_headers, describe_download
from ..drafts import JOB_ID_PATTERN, draft_dataset_upload, draft_model_upload
from ..submission import Submitter
from .jobs import WaitSeconds, add_job_routes, poll_job

model_router = APIRouter(prefix="/models", tags=["models"])
dataset_router = APIRouter(prefix="/datasets", tags=["datasets"])


class ListedCard(Card):
    version: int | None
    """Null for a zoo model."""
    id: str | None
    """The upload job. Deleting that job deletes this version."""
    weights_sha256: str


@model_router.post("", status_code=202)
def post_model(
    submitter: Submitter, file: UploadFile, spec: Annotated[Json[Card], FieldOrFile, Form()]
) -> Job[ModelResult]:
    """Add a model: `spec` is its card, and `file` is safetensors or ONNX (for a plug-in, it may be empty).

    An existing name gets a new version.
    """
    return submitter.submit_job(draft_model_upload(submitter.service.settings, spec, file))


@dataset_router.post("", status_code=202)
def post_dataset(
    submitter: Submitter,
    file: UploadFile,
    spec: Annotated[Json[DatasetRequest] | None, FieldOrFile, Form()] = None,
    reuse: Annotated[
        bool, Query(description="If this file and spec were uploaded before, return that version's job.")
    ] = False,
) -> Job[DatasetResult]:
    """Add a labeled data set: a zip or tar of class directories, NPZ or HDF5."""
    return submitter.submit_job(
        draft_dataset_upload(submitter.service.settings, spec or DatasetRequest(), file), reuse_upload=reuse
    )


@model_router.get("")
def list_models(service: ServiceDep, owner: Owner) -> list[ListedCard]:
    """The cards of the zoo, then of every version of your own models."""
    with service.database.read() as session:
        uploaded_cards = [
            _build_listed_card(catalog.get_model_version(job), job.id)
            for job in catalog.list_uploads(session, owner, "model")
        ]
    return [_build_listed_card(resolve_zoo_model(name)) for name in zoo.list_zoo_cards()] + uploaded_cards


add_job_routes(model_router, "model", list_path="/uploads", include_poll_route=False)
add_job_routes(dataset_router, "dataset")


@model_router.get("/{job_id}")
async def get_model(
    request: Request,
    service: ServiceDep,
    owner: Owner,
    job_id: Annotated[str, Path(pattern=REFERENCE)],
    wait: WaitSeconds = 0,
) -> Job[ModelResult] | ListedCard:
    """Given an upload's id, that job. Given `name` or `name@version`, the model's card."""
    if JOB_ID_PATTERN.fullmatch(job_id):
        return await poll_job(request, service, owner, "model", job_id, wait)
    return await run_in_threadpool(_load_listed_card, service, owner, job_id)


@model_router.get("/{reference}/weights", **describe_download("application/octet-stream"))
def get_model_weights(
    service: ServiceDep, owner: Owner, reference: Annotated[str, Path(pattern=REFERENCE)]
) -> Response:
    """The weights of `name` or `name@version`, as safetensors or ONNX."""
    card = _load_listed_card(service, owner, reference)
    if card.version is None:
        weights = zoo.read_pinned_weights(card.name, card.weights_sha256)
    else:
        with service.database.read() as session:
            weights = blobs.read_blob(session, card.weights_sha256)
    extension = "onnx" if card.architecture.name == "onnx" else "safetensors"
    headers = build_attachment_headers(f"{card.name}.{extension}")
    return Response(weights, headers=headers, media_type="application/octet-stream")


def _load_listed_card(service: ServiceContext, owner: str, reference: str) -> ListedCard:
    with service.database.read() as session:
        if job := catalog.find_upload(session, owner, "model", reference):
            return _build_listed_card(catalog.get_model_version(job), job.id)
    if reference not in zoo.list_zoo_cards():
        raise NotFoundError(f"there is no model called {reference!r}")
    return _build_listed_card(resolve_zoo_model(reference))


def _build_listed_card(model: ModelVersion, job_id: str | None = None) -> ListedCard:
    return ListedCard(
        **dict(model.card), version=model.version, id=job_id, weights_sha256=model.weights_sha256
    )
