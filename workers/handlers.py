"""Task handlers. Each computes outside any transaction, and returns a callback that stores its output."""

import tempfile
from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from functools import cache
from itertools import islice

from sqlalchemy.orm import Session

from pointproof.errors import InputError
from pointproof.evaluation.executor import execute_task
from pointproof.evaluation.generation import ProgressCallback
from pointproof.networks.loading import make_model, validate_model
from pointproof.networks.model import Model
from pointproof.planning.plans import ModelVersion, Plan, UploadPlan, parse_plan
from pointproof.planning.selection import DatasetEntry, pack_entries
from pointproof.settings import Settings
from pointproof.shapes.datasets import read_dataset
from pointproof.specs.audits import AuditResult
from pointproof.specs.cards import Card
from pointproof.specs.results import DatasetResult, ModelResult, Result, Unreadable
from pointproof.store import blobs, catalog, records, tasks
from pointproof.store.database import Database
from pointproof.store.tables import JobRow
from pointproof.store.usage import QuotaChecker

from .result_store import DatabaseResultStore

_MAX_BATCH_ENTRIES, _MAX_BATCH_BYTES = 100, 2**24

type CommitCallback = Callable[[Session, JobRow], None]
"""Runs in the transaction that completes the task, and only if the lease is still valid."""
type _PackedEntry = tuple[DatasetEntry, bytes | None]


@dataclass(frozen=True)
class TaskContext:
    settings: Settings
    database: Database
    get_model: Callable[[ModelVersion], Model]
    quota_checker: QuotaChecker
    claim: tasks.Claim
    job: JobRow
    report_progress: ProgressCallback


def handle_task(context: TaskContext) -> CommitCallback:
    plan = parse_plan(context.job.plan)
    if isinstance(plan, UploadPlan):
        return (
            _check_model(context, plan)
            if plan.kind == "model"
            else _import_dataset(context, plan.input_sha256)
        )
    return _evaluate(context, plan)


def _evaluate(context: TaskContext, plan: Plan) -> CommitCallback:
    if context.claim.task.action == "run":
        with context.database.read() as session:
            context.quota_checker.check_quota(session, context.job.owner)
    # Cached per task, since a task may need more than `warm_models` models.
    load_model = cache(lambda name: context.get_model(plan.model_versions[name]))
    store = DatabaseResultStore(context.database, context.job.id)
    output = execute_task(plan, context.claim.task, store, load_model, context.report_progress)

    def commit(session: Session, job: JobRow) -> None:
        records.add_samples(session, job.id, output.evaluated_samples)
        if output.results:
            [result] = output.results
            _set_result(job, result, output.warnings)

    return commit


def _check_model(context: TaskContext, plan: UploadPlan) -> CommitCallback:
    with context.database.read() as session:
        weights = blobs.read_blob(session, plan.input_sha256)
    # The stored spec has every default filled in, but probing distinguishes stated values from defaults.
    stated_fields = {
        name: value for name, value in context.job.spec.items() if name not in plan.unstated_fields
    }
    model = make_model(Card.model_validate(stated_fields), weights, device=context.settings.device)
    warnings = validate_model(model)

    def commit(session: Session, job: JobRow) -> None:
        result = ModelResult(
            name=model.card.name,
            version=catalog.publish_version(session, job, model.card.name),
            weights_sha256=plan.input_sha256,
            fused=model.fused,
            fused_patterns=list(model.fused_patterns),
            # Unlike the uploaded card, this one includes the properties that probing the model detected.
            card=model.card.model_dump(mode="json"),
        )
        _set_result(job, result, warnings)

    return commit


def _import_dataset(context: TaskContext, archive_digest: str) -> CommitCallback:
    entries = _store_entries(context, archive_digest)
    readable = [entry for entry in entries if entry.error is None]
    unreadable = [Unreadable(name=entry.name, cause=entry.error) for entry in entries if entry.error]
    if not readable:
        raise InputError(f"none of the {len(entries)} shapes can be read. The first: {unreadable[0].cause}")

    def commit(session: Session, job: JobRow) -> None:
        blobs.remove_references(session, job.id, archive_digest)  # the stored shapes replace the archive
        result = DatasetResult(
            name=job.spec["name"],
            version=catalog.publish_version(session, job, job.spec["name"]),
            shapes=len(readable),
            classes=Counter(sorted(str(entry.label) for entry in readable)),
            splits=Counter(entry.split for entry in readable if entry.split),
            unreadable=unreadable,
        )
        _set_result(job, result, [f"{len(unreadable)} of the shapes cannot be read"] if unreadable else [])

    return commit


def _store_entries(context: TaskContext, archive_digest: str) -> list[DatasetEntry]:
    """Parse the archive, and store its entries in one transaction per batch."""
    job, entries = context.job, list[DatasetEntry]()
    with context.database.write() as session:
        tasks.lock_job_if_leased(session, context.claim)
        records.delete_entries(session, job.id)  # left by an interrupted attempt
    with tempfile.TemporaryFile() as archive:
        with context.database.read() as session:
            archive.writelines(blobs.iterate_chunks(session, archive_digest))
        byte_count = archive.tell()
        archive.seek(0)
        packed_entries = pack_entries(
            read_dataset(
                archive,
                str(job.filename),
                context.settings.limits,
                sequences=job.spec.get("sequences", False),
            )
        )
        while batch := list(_take_batch(packed_entries)):
            context.report_progress(min(archive.tell() / byte_count, 1))
            batch_entries, contents = zip(*batch, strict=True)
            with context.database.write() as session:
                tasks.lock_job_if_leased(session, context.claim)
                blobs.put_blobs(session, job.id, contents)
                context.quota_checker.check_quota(session, job.owner, released_bytes=byte_count)
                records.add_entries(session, job.id, batch_entries, len(entries))
            entries += batch_entries
    return entries


def _take_batch(packed_entries: Iterator[_PackedEntry]) -> Iterator[_PackedEntry]:
    byte_count = 0
    for entry, data in islice(packed_entries, _MAX_BATCH_ENTRIES):
        yield entry, data
        byte_count += len(data or b"")
        if byte_count > _MAX_BATCH_BYTES:
            return


def _set_result(job: JobRow, result: Result, warnings: Sequence[str]) -> None:
    job.result, job.warnings = result.model_dump(mode="json"), list(warnings)
    job.verdict = result.verdict.outcome if isinstance(result, AuditResult) and result.verdict else None
