"""The result store of jobs that run in this process."""

import io
import tempfile
import weakref
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence

from pointproof.planning.selection import DatasetEntry, pack_entries
from pointproof.shapes.entry import Entry
from pointproof.shapes.packed import pack_shape, unpack_shape
from pointproof.shapes.shape import Shape
from pointproof.specs.records import EvaluatedSample, EvaluationInput
from pointproof.specs.results import Sample


class TemporaryResultStore:
    """Keeps shapes and samples in a temporary file, so that memory does not grow with their size.

    The inputs are either `inputs`, which are in memory, or the data set entries in `selected_entries`.
    """

    def __init__(self, inputs: Sequence[EvaluationInput] = ()) -> None:
        self.selected_entries: Sequence[DatasetEntry] = ()
        self._inputs = inputs
        self._file = tempfile.TemporaryFile()  # noqa: SIM115  (closed with the store)
        weakref.finalize(self, self._file.close)
        self._extents: dict[object, tuple[int, int]] = {}
        self._run_indices: defaultdict[int, list[int]] = defaultdict(list)

    def add_dataset(self, entries: Iterable[Entry]) -> list[DatasetEntry]:
        """Store each entry's shape under its digest."""
        stored_entries = []
        for entry, data in pack_entries(entries):
            stored_entries.append(entry)
            self._write(entry.digest, data)
        return stored_entries

    def add_samples(self, evaluated_samples: Iterable[EvaluatedSample]) -> None:
        for evaluated in evaluated_samples:
            position, run_index = evaluated.sample.position, evaluated.sample.run
            self._run_indices[position].append(run_index)
            self._write((position, run_index), evaluated.sample.model_dump_json().encode())
            for name, cloud in ("clean", evaluated.clean), ("adversarial", evaluated.adversarial):
                self._write((position, run_index, name), pack_shape(cloud) if cloud else None)

    def load_inputs(self, positions: Sequence[int]) -> list[EvaluationInput]:
        return [
            self._inputs[position] if self._inputs else self._load_input(position) for position in positions
        ]

    def iterate_samples(self, positions: Sequence[int] | None = None) -> Iterator[Sample]:
        for position in sorted(self._run_indices) if positions is None else positions:
            for run_index in sorted(self._run_indices.get(position, ())):
                yield Sample.model_validate_json(self._read((position, run_index)))

    def load_evaluated_samples(self, run_index: int, positions: Sequence[int]) -> list[EvaluatedSample]:
        return [
            self.load_clouds(sample) for sample in self.iterate_samples(positions) if sample.run == run_index
        ]

    def load_clouds(self, sample: Sample) -> EvaluatedSample:
        clouds = (self.load_shape((sample.position, sample.run, name)) for name in ("clean", "adversarial"))
        return EvaluatedSample(sample, *clouds)

    def _load_input(self, position: int) -> EvaluationInput:
        entry = self.selected_entries[position]
        shape = unpack_shape(self._read(entry.digest))
        return EvaluationInput(
            shape, position, entry.name, entry.label, self.load_shape(entry.adversarial_digest)
        )

    def load_shape(self, key: object) -> Shape | None:
        """Return the shape that is stored under `key`, such as an entry's digest."""
        return unpack_shape(self._read(key)) if key in self._extents else None

    def _write(self, key: object, data: bytes | None) -> None:
        if data:
            self._extents[key] = self._file.seek(0, io.SEEK_END), self._file.write(data)

    def _read(self, key: object) -> bytes:
        offset, byte_count = self._extents[key]
        self._file.seek(offset)
        return self._file.read(byte_count)
