"""Selects the entries of a data set that an audit evaluates."""

import hashlib
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field, replace

import numpy as np

from pointproof.errors import InputError
from pointproof.planning.costs import ShapeSize
from pointproof.planning.pairing import match_adversarial_entries
from pointproof.shapes.class_names import normalize_label
from pointproof.shapes.directory_layout import SPLITS
from pointproof.shapes.entry import Entry
from pointproof.shapes.packed import pack_shape
from pointproof.shapes.variants import group_by_variant
from pointproof.specs.cards import Card
from pointproof.specs.jobs import AuditOptions
from pointproof.specs.results import Unreadable
from pointproof.suites import resolve_suite

_SINGLE_CLASS_HINT = (
    ". A directory that contains all the others is not read as a class: if these are all of one class, "
    "label them in a `path,label` CSV"
)
_MAX_LISTED_NAMES = 100


@dataclass(frozen=True)
class DatasetEntry:
    """One entry of a data set. `digest` addresses its shape, and is None if it could not be read."""

    name: str
    label: str | None
    split: str | None = None
    digest: str | None = None
    error: str | None = None
    adversarial_digest: str | None = None
    vertex_count: int | None = None
    face_count: int | None = None
    frame_count: int | None = None

    @property
    def size(self) -> ShapeSize:
        return ShapeSize(self.vertex_count, self.face_count, self.frame_count)


@dataclass(frozen=True)
class Selection:
    """The entries to audit. `split` is the one that they come from: `train`, `val`, `test` or `all`."""

    dataset: str
    input_sha256: str
    entries: list[DatasetEntry]
    unreadable: tuple[Unreadable, ...]
    split: str = "all"
    external_sets: dict[str, list[DatasetEntry]] = field(default_factory=dict)
    """For each named set of external clouds, `entries` with that set's `adversarial_digest`."""

    @property
    def stored_entries(self) -> list[DatasetEntry]:
        return [*self.entries, *(entry for entries in self.external_sets.values() for entry in entries)]

    @property
    def sha256(self) -> str:
        """Equal for two audits of the same shapes with the same labels, in the same order."""
        return hashlib.sha256(
            repr([(entry.digest, entry.label) for entry in self.entries]).encode()
        ).hexdigest()


def pack_entries(entries: Iterable[Entry]) -> Iterator[tuple[DatasetEntry, bytes | None]]:
    """Yield each entry's record, with its serialized shape if it could be read."""
    for entry in entries:
        data = pack_shape(entry.shape) if entry.shape else None
        digest = hashlib.sha256(data).hexdigest() if data else None
        name, label = _sanitize_text(entry.name), _sanitize_text(entry.label)
        error = entry.error and _sanitize_text(entry.error)
        size = ShapeSize.measure(entry.shape) if entry.shape else ShapeSize()
        yield DatasetEntry(name, label, entry.split, digest, error, **size._asdict()), data


def select_entries(
    entries: Sequence[DatasetEntry],
    adversarial: Sequence[DatasetEntry] | None,
    cards: Sequence[Card],
    options: AuditOptions,
) -> tuple[list[DatasetEntry], tuple[Unreadable, ...], str]:
    """Return the entries to audit, with the models' class names, the unreadable ones, and the split."""
    entries, split = _select_split(entries, options.split)
    if adversarial is not None:
        adversarial = [entry for entry in adversarial if split == "all" or entry.split in (None, split)]
    entries, adversarial = _select_variant(entries, adversarial, options.dataset_variant)
    if adversarial is not None:
        class_names = _index_classes(cards[0])
        entries = [
            replace(entry, adversarial_digest=match.digest, error=entry.error or match.error)
            for entry, match in match_adversarial_entries(entries, adversarial, class_names)
        ]
    readable = [entry for entry in entries if entry.error is None]
    unreadable = tuple(Unreadable(name=entry.name, cause=entry.error) for entry in entries if entry.error)
    if not readable:
        cause = unreadable[0].cause if unreadable else f"split {split!r} is empty"
        raise InputError(f"no shape to audit: {cause}")
    class_by_label = match_classes({str(entry.label) for entry in readable}, cards[0])
    check_shared_classes(class_by_label.values(), cards)
    labeled = [replace(entry, label=class_by_label[str(entry.label)]) for entry in readable]
    # Sorted by name, so that a directory, a zip and a tar of the same files give the same audit.
    labeled.sort(key=lambda entry: entry.name)
    suite = None if adversarial else resolve_suite(options)
    limit = options.limit or (suite.limit if suite else None)
    return sample_stratified(labeled, limit, options.seed), unreadable, split


def _select_split(entries: Sequence[DatasetEntry], requested: str | None) -> tuple[list[DatasetEntry], str]:
    """By default the first of `test`, `val` and `train` that exists, which must then have every class."""
    splits = [_get_split(entry) for entry in entries]
    split = requested or next((name for name in ("test", "val", "train") if name in splits), "all")
    selected = [entry for entry, name in zip(entries, splits, strict=True) if split in ("all", name)]
    missing = {entry.label for entry in entries if entry.label} - {entry.label for entry in selected}
    if missing and not requested:
        raise InputError(
            f"these classes have no shape in split {split!r}: {_format_names(map(str, missing))}. "
            f"Move shapes into it, or set `split` to {split!r} to omit them or to 'all' to audit every shape"
        )
    return selected, split


def _get_split(entry: DatasetEntry) -> str | None:
    """Data sets stored by version 0.1 have no split for the shapes in a `val` directory."""
    is_validation = any(
        SPLITS.get(part.lower()) == "val" and part != entry.label for part in entry.name.split("/")[:-1]
    )
    return entry.split or ("val" if is_validation else None)


def _select_variant(
    entries: Sequence[DatasetEntry], adversarial: Sequence[DatasetEntry] | None, requested: str | None
) -> tuple[Sequence[DatasetEntry], Sequence[DatasetEntry] | None]:
    """Reduce each set that holds several variants of its objects to the `requested` one."""
    if requested == "all":
        return entries, adversarial
    groupings = [group_by_variant(entries), group_by_variant(adversarial or [])]
    selected = []
    for variants in groupings:
        if len(variants) > 1 and requested not in variants:
            raise InputError(
                f"the data set holds {len(variants)} variants of its objects: {_format_names(variants)}. "
                "Set `dataset_variant` (--dataset-variant) to one of them, or to 'all' to join them"
            )
        selected.append(variants[str(requested)] if len(variants) > 1 else next(iter(variants.values()), []))
    if requested and not any(requested in variants for variants in groupings):
        raise InputError(
            f"`dataset_variant` is {requested!r}, but the data set has only one variant: remove it"
        )
    return selected[0], None if adversarial is None else selected[1]


def match_classes(labels: Iterable[str], card: Card) -> dict[str, str]:
    """The card's class for each label: the same name but for case and separators, or a class index."""
    class_names = _index_classes(card)
    matches = {
        label: label if label in card.classes else class_names.get(normalize_label(label)) for label in labels
    }
    unknown_labels = [label for label, name in matches.items() if name is None]
    _raise_unknown_classes(unknown_labels, card, "" if any(matches.values()) else _SINGLE_CLASS_HINT)
    return {label: str(name) for label, name in matches.items()}


def _index_classes(card: Card) -> dict[str, str]:
    """The card's classes by normalized name and, unless the names are numbers, by index."""
    by_index = {
        str(index): name for index, name in enumerate(card.classes) if not card.classes[0].isdecimal()
    }
    return by_index | {normalize_label(name): name for name in card.classes}


def check_shared_classes(labels: Iterable[str], cards: Iterable[Card]) -> None:
    labels = set(labels)
    for card in cards:
        _raise_unknown_classes(labels - set(card.classes), card)


def _raise_unknown_classes(labels: Iterable[str], card: Card, hint: str = "") -> None:
    if names := _format_names(labels):
        raise InputError(
            f"the data set has classes that {card.name} lacks: {names}. "
            f"The model has {', '.join(card.classes[:_MAX_LISTED_NAMES])}{hint}"
        )


def _format_names(names: Iterable[str]) -> str:
    return ", ".join(sorted(names)[:_MAX_LISTED_NAMES])


def sample_stratified(entries: list[DatasetEntry], limit: int | None, seed: int) -> list[DatasetEntry]:
    """Systematic sampling over the concatenated, shuffled classes, which preserves their proportions."""
    if limit is None or limit >= len(entries):
        return entries
    rng, indices_by_class = np.random.default_rng(seed), defaultdict(list)
    for index in rng.permutation(len(entries)):
        indices_by_class[entries[index].label].append(index)
    indices = np.concatenate(list(indices_by_class.values()))
    offsets = ((np.arange(limit) + rng.random()) * len(indices) / limit).astype(int)
    return [entries[index] for index in np.sort(indices[offsets])]


def _sanitize_text(text: str) -> str:
    """Archives allow NUL and invalid Unicode in names, and databases do not."""
    return text.replace("\x00", "").encode(errors="replace").decode()
