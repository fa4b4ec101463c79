"""A job's input shapes, the clouds generated from them, and their evaluations."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, fields

from sqlalchemy import ColumnElement, delete, insert, literal, select, tuple_
from sqlalchemy.orm import Session

from pointproof.planning.selection import DatasetEntry
from pointproof.shapes.packed import pack_shape, unpack_shape
from pointproof.shapes.shape import Shape
from pointproof.specs.records import EvaluatedSample, EvaluationInput
from pointproof.specs.results import Sample
from pointproof.store import blobs
from pointproof.store.database import build_upsert
from pointproof.store.tables import BlobReferenceRow, CloudRow, ScoreRow, ShapeRow

_PAGE_SIZE = 200


def add_entries(
    session: Session, job_id: str, entries: Sequence[DatasetEntry], first_position: int = 0
) -> None:
    rows = [
        asdict(entry) | {"job_id": job_id, "position": position}
        for position, entry in enumerate(entries, first_position)
    ]
    if rows:
        session.execute(insert(ShapeRow), rows)


def add_entry_references(session: Session, job_id: str) -> None:
    """Reference the shapes of the job's entries, so that the job survives the deletion of their data set."""
    for column in ShapeRow.digest, ShapeRow.adversarial_digest:
        blobs.add_references(session, job_id, select(column).where(ShapeRow.job_id == job_id))


def delete_entries(session: Session, job_id: str) -> None:
    session.execute(delete(ShapeRow).filter_by(job_id=job_id))


def list_entries(session: Session, job_id: str) -> list[DatasetEntry]:
    columns = [getattr(ShapeRow, field.name) for field in fields(DatasetEntry)]
    query = select(*columns).filter_by(job_id=job_id).order_by(ShapeRow.position)
    return [DatasetEntry(*row) for row in session.execute(query)]


def load_inputs(session: Session, job_id: str, positions: Sequence[int]) -> list[EvaluationInput]:
    query = select(ShapeRow).where(ShapeRow.job_id == job_id, ShapeRow.position.in_(positions))
    return [
        EvaluationInput(
            shape, row.position, row.name, row.label, _load_shape(session, row.adversarial_digest)
        )
        for row in session.scalars(query.order_by(ShapeRow.position)).all()
        if (shape := _load_shape(session, row.digest))
    ]


def add_samples(session: Session, job_id: str, evaluated_samples: Sequence[EvaluatedSample]) -> None:
    packed_clouds = [
        pack_shape(cloud) if cloud else None
        for evaluated in evaluated_samples
        for cloud in (evaluated.clean, evaluated.adversarial)
    ]
    digests = blobs.put_blobs(session, job_id, packed_clouds)
    score_rows = []
    for evaluated, clean_digest, adversarial_digest in zip(
        evaluated_samples, digests[::2], digests[1::2], strict=True
    ):
        sample = evaluated.sample.model_dump(mode="json")
        key = {"job_id": job_id, "position": sample["position"], "run": sample["run"]}
        for evaluation_index, evaluation in enumerate(sample.pop("evaluations")):
            filter_columns = {name: evaluation[name] for name in ("model", "defense", "success")}
            score_rows.append(
                key | filter_columns | {"evaluation_index": evaluation_index, "evaluation": evaluation}
            )
        statement = build_upsert(session, CloudRow).values(
            **key, sample=sample, clean_digest=clean_digest, adversarial_digest=adversarial_digest
        )
        session.execute(statement.on_conflict_do_update(index_elements=list(key), set_={"sample": sample}))
    if score_rows:
        session.execute(insert(ScoreRow), score_rows)


def copy_clouds(session: Session, source_job_id: str, job_id: str) -> None:
    """Copy the clouds of `source_job_id` to `job_id`, without their evaluations."""
    names = ["position", "run", "sample", "clean_digest", "adversarial_digest"]
    rows = select(literal(job_id), *(getattr(CloudRow, name) for name in names)).where(
        CloudRow.job_id == source_job_id
    )
    session.execute(insert(CloudRow).from_select(["job_id", *names], rows))
    blobs.add_references(session, job_id, select(BlobReferenceRow.digest).filter_by(job_id=source_job_id))


def iterate_samples(session: Session, job_id: str, *filters: ColumnElement[bool]) -> Iterator[Sample]:
    """Yield samples ordered by position and then by run, reading one page at a time."""
    return (sample for sample, _ in _iterate_rows(session, job_id, filters))


def iterate_evaluated_samples(
    session: Session, job_id: str, *filters: ColumnElement[bool]
) -> Iterator[EvaluatedSample]:
    """Like `iterate_samples`, but load the clouds too."""
    for sample, row in _iterate_rows(session, job_id, filters):
        yield EvaluatedSample(
            sample, _load_shape(session, row.clean_digest), _load_shape(session, row.adversarial_digest)
        )


def find_evaluated_sample(
    session: Session, job_id: str, position: int, run_index: int
) -> EvaluatedSample | None:
    filters = filter_by_positions([position]), filter_by_run(run_index)
    return next(iterate_evaluated_samples(session, job_id, *filters), None)


def filter_by_positions(positions: Sequence[int]) -> ColumnElement[bool]:
    return CloudRow.position.in_(positions)


def filter_by_run(run_index: int) -> ColumnElement[bool]:
    return CloudRow.run == run_index


def filter_from_cursor(position: int, run_index: int) -> ColumnElement[bool]:
    return tuple_(CloudRow.position, CloudRow.run) >= (position, run_index)


def filter_by_success(success: bool, model: str | None, defense: str | None) -> ColumnElement[bool]:
    """Match samples with this `success` on any model, or on `model` with `defense` applied."""
    joins = [getattr(ScoreRow, name) == getattr(CloudRow, name) for name in ("job_id", "position", "run")]
    cell = {"model": model, "defense": defense} if model else {}
    return select(ScoreRow.evaluation_index).where(*joins).filter_by(success=success, **cell).exists()


def _iterate_rows(
    session: Session, job_id: str, filters: Sequence[ColumnElement[bool]]
) -> Iterator[tuple[Sample, CloudRow]]:
    query = (
        select(CloudRow).where(CloudRow.job_id == job_id, *filters).order_by(CloudRow.position, CloudRow.run)
    )
    cursor = 0, 0
    while rows := session.scalars(query.where(filter_from_cursor(*cursor)).limit(_PAGE_SIZE)).all():
        score_query = select(ScoreRow.position, ScoreRow.run, ScoreRow.evaluation).where(
            ScoreRow.job_id == job_id,
            ScoreRow.position.in_({row.position for row in rows}),
            ScoreRow.run.in_({row.run for row in rows}),
        )
        evaluations = defaultdict(list)
        for position, run_index, evaluation in session.execute(
            score_query.order_by(ScoreRow.evaluation_index)
        ):
            evaluations[position, run_index].append(evaluation)
        for row in rows:
            yield Sample.model_validate(row.sample | {"evaluations": evaluations[row.position, row.run]}), row
        if len(rows) < _PAGE_SIZE:
            return
        cursor = rows[-1].position, rows[-1].run + 1


def _load_shape(session: Session, digest: str | None) -> Shape | None:
    return unpack_shape(blobs.read_blob(session, digest)) if digest else None
