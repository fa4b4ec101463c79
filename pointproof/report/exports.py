"""Exports an audit as CSV and NPZ."""

import csv
import io
import tempfile
import zipfile
from collections.abc import Iterable
from typing import IO, NamedTuple

import numpy as np

from pointproof.report.corruptions import iterate_csv_rows
from pointproof.shapes.shape import Floats, Shape
from pointproof.specs.audits import AuditResult, Cell
from pointproof.specs.records import EvaluatedSample
from pointproof.specs.results import Distances, Sample

_CELL_FIELDS = "source attack variant model defense adaptive n correct fooled asr".split()  # noqa: SIM905
_ACCURACY_FIELDS = "accuracy top1_error clean_accuracy defended_accuracy also_broken".split()  # noqa: SIM905
_COLUMNS = [
    *_CELL_FIELDS,
    *("asr_low", "asr_high", "defended_asr", "targeted_success"),
    *_ACCURACY_FIELDS,
    *("budget", "epsilon", "units"),
    *Distances.model_fields,
    *(f"{name}_std" for name in Distances.model_fields),
    *("resampled_asr", "resampled_asr_low", "resampled_asr_high", "queries"),
]


def format_results_csv(result: AuditResult) -> str:
    """A row for each cell. An empty field is a null."""
    writer = csv.writer(text := io.StringIO())
    writer.writerow(_COLUMNS)
    writer.writerows([_escape_formula(value) for value in _build_row(cell)] for cell in result.cells)
    writer.writerows(
        [_escape_formula(row.get(name)) for name in _COLUMNS] for row in iterate_csv_rows(result)
    )
    return text.getvalue()


def _build_row(cell: Cell) -> list[object]:
    return [
        *(getattr(cell, name) for name in _CELL_FIELDS),
        *(cell.asr_interval or (None, None)),
        *(rate and rate.rate for rate in (cell.defended_asr, cell.targeted)),
        *(getattr(cell, name) for name in _ACCURACY_FIELDS),
        *(dict(cell.budget).values() if cell.budget else [None] * 3),
        *dict(cell.distances).values(),
        *(cell.distances_std and getattr(cell.distances_std, name) for name in Distances.model_fields),
        cell.resampled_asr,
        *(cell.resampled_asr_interval or (None, None)),
        cell.queries,
    ]


def _escape_formula(value: object) -> object:
    """Prevent a spreadsheet from evaluating a name as a formula."""
    return (
        f"'{value}"
        if isinstance(value, str) and value.startswith(("=", "+", "-", "@", "\t", "\r"))
        else value
    )


def write_clouds(file: IO[bytes], samples: Iterable[EvaluatedSample]) -> None:
    """Write every adversarial cloud as NPZ, holding only one in memory at a time.

    `points` and `clean` are (S, N, 3), in the files' own frames, and `channels` and `clean_channels` are
    (S, N, C), named by `channel_names`. NaN pads shorter clouds and missing channels. The rest are (S,).
    If any sample is a sequence, those four are (S, T, N, ...), and `frame_counts` gives each one's T.
    """
    rows, frame_counts, channel_names = [], [], dict[str, None]()
    with (
        tempfile.TemporaryFile() as adversarial_spool,
        tempfile.TemporaryFile() as clean_spool,
        zipfile.ZipFile(file, "w") as archive,
    ):
        for sample in samples:
            if (clean := sample.clean) and (adversarial := sample.adversarial):
                rows.append(_describe_sample(sample.sample, len(adversarial.vertices), len(clean.vertices)))
                frame_counts.append(len(clean.frames) or 1)
                for spool, cloud in (adversarial_spool, adversarial), (clean_spool, clean):
                    channel_names |= dict.fromkeys(cloud.channels)
                    np.save(spool, [_build_table(frame, channel_names) for frame in cloud.frames or [cloud]])
        max_length = max((max(row.lengths, row.clean_lengths) for row in rows), default=0)
        frame_axis = [max(frame_counts)] if max(frame_counts, default=1) > 1 else []
        shape = (len(rows), *frame_axis, max_length)
        for spool, points_name, channels_name in (
            (adversarial_spool, "points", "channels"),
            (clean_spool, "clean", "clean_channels"),
        ):
            _write_padded(archive, points_name, spool, 0, (*shape, 3))
            _write_padded(archive, channels_name, spool, 3, (*shape, len(channel_names)))
        arrays = {name: np.array([getattr(row, name) for row in rows]) for name in _SampleRow._fields}
        arrays |= {"frame_counts": np.array(frame_counts)} if frame_axis else {}
        for name, values in (arrays | {"channel_names": np.array(list(channel_names), dtype=str)}).items():
            with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
                np.save(member, values)


def _build_table(cloud: Shape, channel_names: Iterable[str]) -> Floats:
    missing = np.full(len(cloud.vertices), np.nan)
    return np.column_stack([cloud.vertices, *(cloud.channels.get(name, missing) for name in channel_names)])


class _SampleRow(NamedTuple):
    """One element of each (S,) array. `success` is 1, 0, or -1 if the model was wrong when clean."""

    names: str
    labels: str
    runs: int
    sources: str
    attacks: str
    through: str
    targets: str
    up: str
    lengths: int
    clean_lengths: int
    predictions: str
    clean_predictions: str
    success: int


def _describe_sample(sample: Sample, length: int, clean_length: int) -> _SampleRow:
    evaluation = sample.source_evaluation if sample.evaluations else None
    return _SampleRow(
        names=sample.name,
        labels=sample.label or "",
        runs=sample.run,
        sources=sample.source,
        attacks=sample.attack or "",
        through=sample.through or "",
        targets=sample.target or "",
        up=sample.input.up if sample.input else "",
        lengths=length,
        clean_lengths=clean_length,
        predictions=evaluation.final_prediction.label if evaluation else "",
        clean_predictions=evaluation.clean.label if evaluation else "",
        success=-1 if evaluation is None or evaluation.success is None else int(evaluation.success),
    )


def _write_padded(
    archive: zipfile.ZipFile, name: str, spool: IO[bytes], first_column: int, shape: tuple[int, ...]
) -> None:
    """Write `shape[-1]` columns of each (T, N, C) table in `spool` as one NaN-padded array of `shape`."""
    spool.seek(0)
    with archive.open(f"{name}.npy", "w", force_zip64=True) as member:
        np.lib.format.write_array_header_1_0(member, {"descr": "<f8", "fortran_order": False, "shape": shape})
        for _ in range(shape[0] if shape[-1] else 0):
            table = np.load(spool)[..., first_column : first_column + shape[-1]]
            padded = np.full(shape[1:], np.nan, "<f8")
            padded.reshape(-1, *shape[-2:])[tuple(map(slice, table.shape))] = table
            member.write(padded.tobytes())
