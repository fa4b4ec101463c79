"""Matches external adversarial clouds to the shapes that they were made from."""

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from pointproof.errors import InputError
from pointproof.shapes.class_names import normalize_label
from pointproof.shapes.directory_layout import SPLITS
from pointproof.shapes.entry import EntryMetadata

_EXTENSION = re.compile(r"(\.pcd(?=\.bin$))?\.([A-Za-z]\w{1,3}|3mf)$")


def match_adversarial_entries[E: EntryMetadata](
    entries: Sequence[E], adversarial: Sequence[E], class_names: Mapping[str, str]
) -> list[tuple[E, E]]:
    """Return (entry, adversarial entry) pairs, one for each of `adversarial`.

    A cloud matches the entry that shares the longest path suffix with it, ignoring extensions and split
    directories. Class and split break ties. `class_names` maps normalized labels to the model's classes.

    Raises:
        InputError: If a cloud matches no entry or several, or two clouds match the same one.
    """

    def get_class(entry: E) -> str:
        label = normalize_label(entry.label or "")
        return class_names.get(label, label)

    indices_by_suffix = defaultdict(list)
    for index, entry in enumerate(entries):
        for suffix in _list_path_suffixes(entry.name):
            indices_by_suffix[suffix].append(index)
    classes = [get_class(entry) for entry in entries]
    known_classes = {*classes, *class_names.values()}

    matches: dict[int, E] = {}
    for cloud in adversarial:
        indices = next(filter(None, map(indices_by_suffix.get, _list_path_suffixes(cloud.name))), [])
        cloud_class = get_class(cloud)
        # Some tools store a placeholder or the target as a numeric label, so that only breaks ties.
        if len(indices) > 1 or not (cloud.label or "").isdecimal():
            indices = [i for i in indices if classes[i] == cloud_class or cloud_class not in known_classes]
        if len(indices) > 1:
            indices = [index for index in indices if entries[index].split == cloud.split] or indices
        if len(indices) != 1:
            examples = "".join(f", {entries[index].name!r}" for index in indices[:3])
            raise InputError(
                f"{cloud.name!r} of `adversarial` matches {len(indices)} shapes of `dataset` "
                f"by name and class{examples}: name each cloud as the shape that it was made from"
            )
        if (previous := matches.setdefault(indices[0], cloud)) is not cloud:
            raise InputError(
                f"{previous.name!r} and {cloud.name!r} of `adversarial` both match "
                f"{entries[indices[0]].name!r} of `dataset`: keep one cloud for each shape"
            )
    return [(entries[index], matches[index]) for index in sorted(matches)]


def _list_path_suffixes(name: str) -> list[tuple[str, ...]]:
    """The suffixes of a path's components, longest first."""
    *directories, stem = _EXTENSION.sub("", name).split("/")
    parts = (*(normalize_label(part) for part in directories if part.lower() not in SPLITS), stem)
    return [parts[start:] for start in range(len(parts))]
