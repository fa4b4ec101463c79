"""Tells variants of the same objects (augmentations, corruptions, attacks) from shards of one data set."""

import re
from collections import defaultdict
from collections.abc import Sequence

from pointproof.shapes.directory_layout import SPLITS
from pointproof.shapes.entry import EntryMetadata

# An entry of a multi-cloud file is named `<file>/<name>`, and one of a multi-run export `run=<index>/<name>`.
_SOURCE = re.compile(r"((?:.*/)?run=\d+|.*\.(?:h5|hdf5|npz|npy))/", re.IGNORECASE)
_SPLIT_AND_SHARD = re.compile(
    rf"(?<![a-z])(?:{'|'.join(SPLITS)}|(?:part|shard|chunk|batch)(?=[_-]?\d))(?![a-z])[_-]?\d*", re.IGNORECASE
)


def group_by_variant[E: EntryMetadata](entries: Sequence[E]) -> dict[str, list[E]]:
    """Group entries by the file that they come from, and merge the groups that are shards of each other.

    Files are shards if their names differ only in split and shard number, if they differ only in a final
    number and their label sequences differ, or if no two have a class in common.
    """
    groups = defaultdict(list)
    for entry in entries:
        source = _SOURCE.match(entry.name)
        stem = re.sub(r"\.\w+$", "", source[1]) if source else ""
        groups[re.sub(r"[_\-/]*(/|^|$)[_\-/]*", r"\1", _SPLIT_AND_SHARD.sub("", stem)).strip("/")].append(
            entry
        )

    series = defaultdict(list)
    for name in groups:
        series[name if "run=" in name else name.rstrip("0123456789_-")].append(name)
    variants = {}
    for prefix, names in series.items():
        label_sequences = {tuple(entry.label for entry in groups[name]) for name in names}
        if len(names) > 1 and len(label_sequences) > 1:
            variants[prefix] = [entry for name in names for entry in groups[name]]
        else:
            variants |= {name: groups[name] for name in names}

    class_counts = [len({entry.label for entry in group}) for group in variants.values()]
    if len(variants) > 1 and sum(class_counts) == len({entry.label for entry in entries}):
        return {"default": list(entries)}
    return {name or "default": group for name, group in variants.items()}
