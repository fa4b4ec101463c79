"""What the commands print and check for a sequence."""

from itertools import groupby
from pathlib import Path
from typing import TYPE_CHECKING

from pointproof.errors import InputError

if TYPE_CHECKING:
    from pointproof.specs.results import Prediction

SEQUENCE_SUFFIXES = (".npz", ".zip")


def check_output_format(file: Path, output_path: Path) -> None:
    """Refuse, before the attack runs, an `--output` whose format cannot hold the result for `file`."""
    from pointproof.shapes.read import ARCHIVE_EXTENSIONS, get_extension, read_shape_path

    may_be_sequence = file.is_dir() or get_extension(file.name) in {*ARCHIVE_EXTENSIONS, "npz", "h5", "hdf5"}
    if output_path.suffix.lower() in SEQUENCE_SUFFIXES:
        if not may_be_sequence:
            raise InputError(f"--output {output_path.suffix} is for sequences, but {file} is a single shape")
    elif may_be_sequence and read_shape_path(file).frames:
        raise InputError(f"{file} is a sequence, so --output must end in {' or '.join(SEQUENCE_SUFFIXES)}")


def format_frame_labels(prediction: Prediction) -> str:
    """Each run of frames with one label, as in `3 × neutral, 27 × fear`."""
    runs = groupby(frame.label for frame in prediction.frames or ())
    return ", ".join(f"{len(list(run))} × {label}" for label, run in runs)
