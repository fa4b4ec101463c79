"""Files that accompany a data set's shapes: which they are, and the classes and splits that they list."""

import csv
import json
import re
from collections import defaultdict
from collections.abc import Sequence
from pathlib import PurePosixPath

from pointproof.shapes.archives import ArchiveEntry
from pointproof.shapes.directory_layout import SPLITS, Split, infer_split_from_name
from pointproof.shapes.formats.text import LineReader, open_text
from pointproof.shapes.limits import Limits
from pointproof.shapes.read import READERS

TABLE_EXTENSIONS = ("txt", "csv", "tsv")
"""Outside the class directories, or beside a shape with the same stem, these are lists and annotations."""

_EXTENSION_RANKS = dict.fromkeys(READERS, 3) | {"bin": 2} | dict.fromkeys(TABLE_EXTENSIONS, 1)
_ANNOTATION = r"(.*[_.-])?(labels?|seg|annotations?|calib)([_-]?\d)?"
_COMPANION_NAME = re.compile(
    rf"(readme|licen[cs]e)\b.*|{_ANNOTATION}\.(npy|txt|csv)|.*infos.*\.pkl|.*\.(mtl|binvox|seg|labels?|png|jpe?g|bmp"
    r"|tiff?|gif|tga|dds|exr|webp|ktx2|md|pdf|docx?|html|json|ya?ml|toml|xml|ini|cfg|log|md5|sha256|db|py|ipynb|sh)",
    re.IGNORECASE,
)
_ANNOTATION_DIRECTORY = re.compile(r"points_label|label_2|labels|annotations|calib|lidarseg", re.IGNORECASE)


def remove_companions(files: Sequence[ArchiveEntry]) -> list[ArchiveEntry]:
    """Remove documents, images, materials, annotations and glTF buffers."""
    files = [
        file
        for file in files
        if not _COMPANION_NAME.fullmatch(file.path.name)
        and not (
            _ANNOTATION_DIRECTORY.fullmatch(file.path.parent.name)
            and file.extension in ("bin", "npy", *TABLE_EXTENSIONS)
        )
    ]
    gltf_directories = {file.path.parent for file in files if file.extension == "gltf"}
    files = [file for file in files if file.extension != "bin" or file.path.parent not in gltf_directories]

    def get_rank(file: ArchiveEntry) -> int:
        """Of several files with one stem, those of the highest rank are the shapes."""
        return _EXTENSION_RANKS.get(file.extension, 0)

    best_ranks = defaultdict[PurePosixPath, int](int)
    stems = [file.path.with_suffix("") for file in files]
    for file, stem in zip(files, stems, strict=True):
        best_ranks[stem] = max(best_ranks[stem], get_rank(file))
    return [file for file, stem in zip(files, stems, strict=True) if get_rank(file) == best_ranks[stem]]


def read_class_list(files: Sequence[ArchiveEntry], limits: Limits) -> list[str]:
    """The class names by index, from ModelNet's `shape_names.txt` or a `classes.txt`."""
    lists = (file for file in files if file.path.name.lower().endswith(("shape_names.txt", "classes.txt")))
    return next((_read_lines(file, limits) for file in lists), [])


def read_synset_names(files: Sequence[ArchiveEntry], limits: Limits) -> dict[str, str]:
    """Class names by synset id, from ShapeNet-Part's `synsetoffset2category.txt`."""
    lists = (file for file in files if file.path.name.lower() == "synsetoffset2category.txt")
    rows = (line.rsplit(maxsplit=1) for file in lists for line in _read_lines(file, limits))
    return {row[-1]: row[0] for row in rows}


def read_split_lists(
    files: Sequence[ArchiveEntry], unlabeled: Sequence[ArchiveEntry], limits: Limits
) -> dict[str, Split]:
    """Splits by `<class>/<id>` or `<id>`, from the lists of ShapeNet-Part, ShapeNetCore and ModelNet."""
    names: list[tuple[str, Split]] = []
    for file in files:
        if file.path.name.endswith("_file_list.json") and (split := infer_split_from_name(file.path)):
            names += [(name, split) for name in json.load(open_text(file.read(limits)))]
    for file in unlabeled:
        if file.extension == "txt" and (split := infer_split_from_name(file.path)):
            names += [(name, split) for name in _read_lines(file, limits)]
        elif file.path.name == "all.csv":
            rows = (row for row in csv.DictReader(open_text(file.read(limits))) if row.get("split") in SPLITS)
            names += [(f"{row.get('synsetId')}/{row.get('modelId')}", SPLITS[row["split"]]) for row in rows]
    paths = ((PurePosixPath(name.replace("\\", "/")), split) for name, split in names)
    return {_get_list_key(path): split for path, split in paths}


def find_listed_split(splits: dict[str, Split], path: PurePosixPath, label: str) -> Split | None:
    """An object's id is its file's stem or, in ShapeNetCore, the name of a directory."""
    keys = [f"{label}/{path.stem}", f"{path.parent.name}/{path.stem}", path.stem]
    keys += [f"{label}/{part}" for part in path.parts[:-1]]
    return next(filter(None, map(splits.get, keys)), None)


def _get_list_key(path: PurePosixPath) -> str:
    directory = "" if path.parent.name in ("", "points") else f"{path.parent.name}/"
    return directory + (path.stem if path.suffix[1:].lower() in READERS else path.name)


def _read_lines(file: ArchiveEntry, limits: Limits) -> list[str]:
    return [line.strip() for line in LineReader(file.read(limits))]
