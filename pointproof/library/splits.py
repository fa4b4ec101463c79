"""Splits a data set into the shapes that hardening trains on, and those that it only scores."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass

import torch

from pointproof.errors import InputError
from pointproof.library.datasets import DatasetLike, iterate_entries
from pointproof.library.result_store import TemporaryResultStore
from pointproof.planning.selection import DatasetEntry
from pointproof.shapes.entry import Entry
from pointproof.training.data import TRAINING_SPLITS, check_single_variant, sort_labels
from pointproof.training.examples import split_indices


@dataclass(frozen=True)
class StoredShapes(torch.utils.data.Dataset[Entry]):
    """Entries that are read from `store` on demand."""

    store: TemporaryResultStore
    entries: Sequence[DatasetEntry]

    def __len__(self) -> int:
        return len(self.entries)

    def __getitem__(self, index: int) -> Entry:
        entry = self.entries[index]
        return Entry(entry.name, str(entry.label), None, self.store.load_shape(entry.digest))


@dataclass(frozen=True)
class Splits:
    """`report` is the test split, or else `validation`. `report_split` says which."""

    training: StoredShapes
    validation: StoredShapes
    report: StoredShapes
    report_split: str

    def list_labels(self) -> list[str]:
        parts = self.training, self.validation, self.report
        return sort_labels(str(entry.label) for part in parts for entry in part.entries)


def split_dataset(
    dataset: DatasetLike,
    test_dataset: DatasetLike | None,
    validation_fraction: float,
    seed: int,
    log: Callable[[str], None],
) -> Splits:
    """Read each data set once. A training shape that equals a held-out one is left out."""
    store = TemporaryResultStore()

    def read_entries(source: DatasetLike) -> list[DatasetEntry]:
        entries = store.add_dataset(iterate_entries(source))
        check_single_variant(entries)
        for entry in entries:
            if entry.error:
                log(f"{entry.name} is skipped: {entry.error}")
        return [entry for entry in entries if not entry.error]

    entries = read_entries(dataset)
    test = [entry for entry in entries if entry.split == "test"]
    held_out_digests = {entry.digest for entry in test}
    if test_dataset is not None:
        test = read_entries(test_dataset)
        test = [entry for entry in test if entry.split == "test"] or test
        if not test:
            raise InputError("`test` has no readable shape")
    training = [entry for entry in entries if entry.split in TRAINING_SPLITS]
    validation = [entry for entry in entries if entry.split == "val"]
    report_split = "test" if test else "val" if validation else "held-out"
    if training and not validation:
        label_indices = {
            label: index for index, label in enumerate(sort_labels(str(e.label) for e in training))
        }
        labels = torch.tensor([label_indices[str(entry.label)] for entry in training])
        training, validation = (
            [training[index] for index in indices.tolist()]
            for indices in split_indices(labels, validation_fraction, seed)
        )
    held_out_digests |= {entry.digest for entry in (*test, *validation)}
    distinct = [entry for entry in training if entry.digest not in held_out_digests]
    if len(distinct) < 2:
        raise InputError(
            f"hardening needs at least 2 shapes that are in neither the test nor the validation set, "
            f"but the data set has {len(distinct)}"
        )
    if duplicate_count := len(training) - len(distinct):
        log(f"{duplicate_count:,} training shapes are skipped, because they equal test or validation shapes")
    training_shapes, validation_shapes, report_shapes = (
        StoredShapes(store, part) for part in (distinct, validation, test or validation)
    )
    return Splits(training_shapes, validation_shapes, report_shapes, report_split)
