"""Uploaded models and data sets by name and version. Versions are immutable."""

from collections.abc import Iterable, Sequence

from sqlalchemy import Select, func, literal, select
from sqlalchemy.orm import Session

from pointproof import zoo
from pointproof.errors import InputError
from pointproof.planning.planner import resolve_zoo_model
from pointproof.planning.plans import ModelVersion
from pointproof.specs.results import ModelResult
from pointproof.specs.status import JobKind
from pointproof.store import blobs
from pointproof.store.tables import JobRow, OwnerRow, VersionRow


def publish_version(session: Session, job: JobRow, name: str) -> int:
    """Register the job's upload as the next version of `name`, and return that version."""
    session.get_one(OwnerRow, job.owner, with_for_update={"key_share": True})
    key = {"owner": job.owner, "kind": job.kind, "name": name}
    version = 1 + (session.scalar(select(func.max(VersionRow.version)).filter_by(**key)) or 0)
    session.add(VersionRow(**key, version=version, job_id=job.id))
    return version


def list_uploads(session: Session, owner: str, kind: JobKind) -> Sequence[JobRow]:
    """Return the upload job of each version, ordered by name and then newest first."""
    query = _select_uploads(owner, kind)
    return session.scalars(query.order_by(VersionRow.name, VersionRow.version.desc())).all()


def find_upload(session: Session, owner: str, kind: JobKind, reference: str) -> JobRow | None:
    """Return the upload job of `name@version`, or of the latest version of `name`."""
    name, _, version = reference.partition("@")
    query = _select_uploads(owner, kind).where(VersionRow.name == name)
    query = query.where(VersionRow.version == int(version)) if version else query
    return session.scalar(query.order_by(VersionRow.version.desc()).limit(1))


def find_identical_upload(session: Session, job: JobRow) -> JobRow | None:
    """Return the latest version that was uploaded with the same file, file name and spec as `job`."""
    query = _select_uploads(job.owner, job.kind).where(
        VersionRow.name == job.spec["name"],
        JobRow.request_sha256 == job.request_sha256,
        JobRow.filename == job.filename,
    )
    return session.scalar(query.order_by(VersionRow.version.desc()).limit(1))


def get_upload(session: Session, owner: str, kind: JobKind, reference: str) -> JobRow:
    """Like `find_upload`, but raise an InputError that lists the available names."""
    if job := find_upload(session, owner, kind, reference):
        return job
    names = [
        *(zoo.list_zoo_cards() if kind == "model" else ()),
        *(str(job.spec["name"]) for job in list_uploads(session, owner, kind)),
    ]
    # The client sends a data set's path as a name if no such file exists.
    hint = ". If it is a path, there is no such file" if kind == "dataset" else ""
    available_names = ", ".join(dict.fromkeys(names)) or "none"
    raise InputError(f"there is no {kind} called {reference!r}; there are: {available_names}{hint}")


def resolve_model(session: Session, owner: str, reference: str) -> ModelVersion:
    # An upload takes precedence, in case a later release adds its name to the zoo.
    if reference in zoo.list_zoo_cards() and not find_upload(session, owner, "model", reference):
        return resolve_zoo_model(reference)
    return get_model_version(get_upload(session, owner, "model", reference))


def add_weight_references(session: Session, job_id: str, model_versions: Iterable[ModelVersion]) -> None:
    """Reference the weights of uploaded models, so that the job survives the deletion of those models."""
    for digest in sorted({model.weights_sha256 for model in model_versions if model.version is not None}):
        blobs.add_references(session, job_id, select(literal(digest)))


def get_model_version(upload_job: JobRow) -> ModelVersion:
    result = ModelResult.model_validate(upload_job.result)
    return ModelVersion.model_validate(result.model_dump(include={"card", "weights_sha256", "version"}))


def _select_uploads(owner: str, kind: JobKind) -> Select[JobRow]:
    return select(JobRow).join(VersionRow).where(VersionRow.owner == owner, VersionRow.kind == kind)
