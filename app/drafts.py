"""Turn a request into a job draft: its plan and its inputs, validated but not yet stored."""

import io
import re
import unicodedata
from collections.abc import Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, Literal

from fastapi import UploadFile
from sqlalchemy.orm import Session

from pointproof import zoo
from pointproof.errors import ConflictError, InputError
from pointproof.planning.external_sets import build_selection
from pointproof.planning.planner import plan_attack, plan_audit, plan_prediction, plan_rescoring
from pointproof.planning.plans import AttackPlan, AuditPlan, JobPlan, PredictionPlan, UploadPlan
from pointproof.planning.selection import DatasetEntry, check_shared_classes
from pointproof.settings import Settings
from pointproof.shapes.packed import pack_shape
from pointproof.shapes.read import get_file_size
from pointproof.shapes.shape import Shape
from pointproof.specs.architectures import PluginSpec
from pointproof.specs.base import Spec
from pointproof.specs.cards import Card
from pointproof.specs.jobs import (
    DEFAULT_MODEL,
    AttackRequest,
    AuditRequest,
    DatasetRequest,
    PredictionRequest,
)
from pointproof.store import blobs, catalog, jobs, records

from .dependencies import ServiceContext
from .upload_parsing import sanitize_filename

JOB_ID_PATTERN = re.compile(r"[0-9a-f]{8}(-[0-9a-f]{4}){3}-[0-9a-f]{12}")
_PICKLED_CHECKPOINT_PREFIXES = (b"PK\x03\x04", b"\x80\x02\x8a\x0a")


@dataclass(frozen=True)
class JobFile:
    """An upload's name, and the content that is stored for it."""

    filename: str
    content: IO[bytes]
    digest: str


@dataclass(frozen=True)
class JobDraft:
    spec: Spec
    plan: JobPlan
    file: JobFile | None = None
    entries: Sequence[DatasetEntry] = ()
    clouds_from: str | None = None
    """The id of the audit whose clouds are copied."""
    warnings: Sequence[str] = ()


def draft_shape_job(
    service: ServiceContext,
    owner: str,
    request: AttackRequest | PredictionRequest,
    file: UploadFile,
    shape: Shape,
) -> JobDraft:
    plan: AttackPlan | PredictionPlan
    with service.database.read() as session:
        resolve_model = partial(catalog.resolve_model, session, owner)
        if isinstance(request, AttackRequest):
            plan, label = plan_attack(request, shape, resolve_model), request.label
        else:
            plan, label = plan_prediction(request, shape, resolve_model), None
    packed_shape = io.BytesIO(pack_shape(shape))
    digest = blobs.compute_digest(packed_shape)
    return JobDraft(
        request.model_copy(update={"up": plan.up}),
        plan.model_copy(update={"input_sha256": blobs.compute_digest(file.file)}),
        JobFile(sanitize_filename(file), packed_shape, digest),
        entries=[DatasetEntry("", label, digest=digest)],
        warnings=shape.warnings,
    )


def draft_audit(service: ServiceContext, owner: str, request: AuditRequest) -> JobDraft:
    with service.database.read() as session:
        build_plan = _plan_rescoring if request.clouds_from else _plan_dataset_audit
        plan, entries = build_plan(session, owner, request)
    service.settings.limits.check(max_audit_tasks=plan.task_count)
    return JobDraft(request, plan, entries=entries, clouds_from=request.clouds_from)


def draft_model_upload(settings: Settings, card: Card, file: UploadFile) -> JobDraft:
    if card.name in (*zoo.list_zoo_cards(), "uploads") or JOB_ID_PATTERN.fullmatch(card.name):
        raise InputError(f"the name {card.name!r} is reserved: choose another `name`")
    may_be_empty = isinstance(card.architecture, PluginSpec)
    settings.limits.check(max_model_bytes=(file.size or 0) if may_be_empty else get_file_size(file.file))
    if file.file.read(4).startswith(_PICKLED_CHECKPOINT_PREFIXES):
        raise InputError(
            "`file` is a pickled checkpoint, which could execute code: `pointproof models add` converts it"
        )
    return _draft_upload("model", card, file)


def draft_dataset_upload(settings: Settings, request: DatasetRequest, file: UploadFile) -> JobDraft:
    settings.limits.check(max_dataset_bytes=get_file_size(file.file))
    name = request.name or derive_dataset_name(sanitize_filename(file))
    return _draft_upload("dataset", request.model_copy(update={"name": name}), file)


def derive_dataset_name(filename: str) -> str:
    """Return `filename` without its extension, with `-` for each run of characters that no name may have."""
    # macOS decomposes accented letters in file names, whereas keyboards compose them.
    stem = re.sub(r"(\.tar)?\.[^.]*$", "", unicodedata.normalize("NFC", filename), flags=re.IGNORECASE)
    stem = "".join(character if character.isprintable() else " " for character in stem)
    return re.sub(r"[^A-Za-z0-9._\xa1-\U0010ffff-]+", "-", stem).strip("-_.")[:100] or "dataset"


def _draft_upload(kind: Literal["model", "dataset"], spec: Spec, file: UploadFile) -> JobDraft:
    digest = blobs.compute_digest(file.file)
    unstated_fields = tuple(name for name, _ in spec if name not in spec.model_fields_set)
    plan = UploadPlan(kind=kind, input_sha256=digest, unstated_fields=unstated_fields)
    return JobDraft(spec, plan, JobFile(sanitize_filename(file), file.file, digest))


def _plan_dataset_audit(
    session: Session, owner: str, request: AuditRequest
) -> tuple[AuditPlan, list[DatasetEntry]]:
    resolve_model, sources = (
        partial(catalog.resolve_model, session, owner),
        request.models or (DEFAULT_MODEL,),
    )
    dataset_job = catalog.get_upload(session, owner, "dataset", str(request.dataset))

    def list_entries(reference: str) -> list[DatasetEntry]:
        return records.list_entries(session, catalog.get_upload(session, owner, "dataset", reference).id)

    adversarial_entries: list[DatasetEntry] | dict[str, list[DatasetEntry]] | None = None
    if isinstance(request.adversarial, dict):
        adversarial_entries = {name: list_entries(value) for name, value in request.adversarial.items()}
    elif request.adversarial:
        adversarial_entries = list_entries(request.adversarial)
    cards = [resolve_model(name).card for name in (*sources, *request.transfer_to)]
    entries, input_sha256 = records.list_entries(session, dataset_job.id), dataset_job.plan["input_sha256"]
    reference = "{name}@{version}".format_map(dataset_job.result or {})
    selection = build_selection(reference, input_sha256, entries, adversarial_entries, cards, request)
    plan = plan_audit(request, sources, selection, resolve_model, external=bool(request.adversarial))
    return plan, selection.stored_entries


def _plan_rescoring(
    session: Session, owner: str, request: AuditRequest
) -> tuple[AuditPlan, list[DatasetEntry]]:
    source_job = jobs.get_job(session, owner, "audit", str(request.clouds_from))
    if source_job.status != "succeeded":
        raise ConflictError(f"the audit in `clouds_from` is {source_job.status}: it must have succeeded")
    source_plan = AuditPlan.model_validate(source_job.plan)
    resolve_model = partial(catalog.resolve_model, session, owner)
    plan = plan_rescoring(request, request.models, source_plan, resolve_model)
    entries = records.list_entries(session, source_job.id)
    check_shared_classes(
        (str(entry.label) for entry in entries), (plan.model_versions[name].card for name in plan.models)
    )
    return plan.with_input_sizes(entry.size for entry in entries), entries
