"""The executor's view of a job in the database."""

from collections.abc import Iterator, Sequence

from pointproof.specs.records import EvaluatedSample, EvaluationInput
from pointproof.specs.results import Sample
from pointproof.store import records
from pointproof.store.database import Database


class DatabaseResultStore:
    """Each call has its own read transaction, so that none stays open during an attack."""

    def __init__(self, database: Database, job_id: str) -> None:
        self._database, self._job_id = database, job_id

    def load_inputs(self, positions: Sequence[int]) -> list[EvaluationInput]:
        with self._database.read() as session:
            return records.load_inputs(session, self._job_id, positions)

    def iterate_samples(self, positions: Sequence[int] | None = None) -> Iterator[Sample]:
        filters = [] if positions is None else [records.filter_by_positions(positions)]
        with self._database.read() as session:
            yield from records.iterate_samples(session, self._job_id, *filters)

    def load_evaluated_samples(self, run_index: int, positions: Sequence[int]) -> list[EvaluatedSample]:
        filters = records.filter_by_positions(positions), records.filter_by_run(run_index)
        with self._database.read() as session:
            return list(records.iterate_evaluated_samples(session, self._job_id, *filters))
