"""Samples a data set on disk into training examples."""

from collections.abc import Callable, Container, Iterable, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path

import torch
from torch import Tensor

from pointproof.errors import InputError
from pointproof.evaluation.classifier import Batch
from pointproof.planning.preprocessing import (
    UnitSphereTransform,
    derive_seed,
    ensure_mesh,
    resolve_up,
    sample_model_input,
)
from pointproof.planning.selection import match_classes
from pointproof.shapes.datasets import read_dataset_path
from pointproof.shapes.entry import Entry, EntryMetadata
from pointproof.shapes.variants import group_by_variant
from pointproof.specs.cards import Card
from pointproof.specs.recipes import Recipe
from pointproof.training.examples import Examples

TRAINING_SPLITS = ("train", None)


@dataclass(frozen=True)
class SampledDataset:
    """Each shape's cloud (N, C), label and split, and its triangles if the adversary needs them."""

    clouds: list[Tensor] = field(default_factory=list)
    labels: list[str] = field(default_factory=list)
    splits: list[str | None] = field(default_factory=list)
    triangles: list[Tensor] = field(default_factory=list)

    def select_examples(self, card: Card, splits: Container[str | None]) -> Examples:
        indices = [index for index, split in enumerate(self.splits) if split in splits]
        if not indices:
            raise InputError(
                "the data set has no readable shapes outside its `test` and `val` splits, "
                "which are never trained on"
            )
        labels = [self.labels[index] for index in indices]
        class_names = match_classes(set(labels), card) if card.classes else {}
        return Examples(
            torch.stack([self.clouds[index] for index in indices]),
            torch.tensor([card.classes.index(class_names[label]) if class_names else 0 for label in labels]),
            torch.stack([self.triangles[index] for index in indices]) if self.triangles else None,
        )


def sample_dataset(
    path: Path, recipe: Recipe, point_count: int, up: str | None, on_unreadable: Callable[[str], None]
) -> SampledDataset:
    return sample_entries(read_dataset_path(path), recipe, point_count, up, on_unreadable)


def sample_entries(
    source: Iterable[Entry],
    recipe: Recipe,
    point_count: int,
    up: str | None,
    on_unreadable: Callable[[str], None],
) -> SampledDataset:
    dataset, entries = SampledDataset(), []
    card = recipe.card.model_copy(update={"points": point_count, "point_range": None})
    budget = recipe.adversary.budget if recipe.adversary else None
    for entry in source:
        try:
            if entry.shape is None:
                raise InputError(entry.error)
            if entry.shape.frames:
                raise InputError("it is a sequence, and training takes single shapes")
            cloud, source_mesh = sample_model_input(
                ensure_mesh(entry.shape, budget), card, derive_seed(entry.name)
            )
            transform = UnitSphereTransform.fit(cloud.vertices, resolve_up(up, entry.shape, card))
            batch = Batch.from_clouds([cloud], [transform], card, torch.zeros(0))
        except InputError as error:
            on_unreadable(f"{entry.name} is skipped: {error}")
            continue
        dataset.clouds.append(batch.denormalize(torch.cat([batch.points, batch.channels], -1), card)[0])
        dataset.labels.append(entry.label)
        dataset.splits.append(entry.split)
        entries.append(replace(entry, shape=None))
        if budget and budget.needs_mesh and source_mesh:
            triangles = source_mesh.vertices[source_mesh.faces]
            scale = transform.radius if card.normalization == "unit-sphere" else 1
            offsets = transform.to_z_up(triangles - cloud.vertices[:, None]) / scale
            dataset.triangles.append(torch.from_numpy(offsets).float())
    check_single_variant(entries)
    return dataset


def check_single_variant(entries: Sequence[EntryMetadata]) -> None:
    if len(variants := group_by_variant(entries)) > 1:
        raise InputError(
            f"the data set holds {len(variants)} variants of its objects ({', '.join(list(variants)[:10])}), "
            "which would leak into the validation set: pass a directory or archive with only one of them"
        )


def sort_labels(labels: Iterable[str]) -> list[str]:
    """Return the distinct labels in alphabetical order, or in numerical order if they are numbers."""
    return sorted(set(labels), key=lambda name: name.zfill(20) if name.isdecimal() else name)
