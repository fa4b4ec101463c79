"""Downloads open in other programs, and read back exactly."""

import io

import numpy as np
import pytest
import trimesh

from pointproof.errors import InputError
from pointproof.report.exports import write_clouds
from pointproof.shapes.packed import pack_shape, unpack_shape
from pointproof.shapes.shape import COLOR_CHANNELS, Shape
from pointproof.shapes.write import write_cloud
from pointproof.specs.records import EvaluatedSample
from pointproof.specs.results import Evaluation, Input, Prediction, Sample
from tests.shapes.files import read_bytes, read_entries, save_to_bytes

POINTS = np.random.default_rng(0).random((20, 3))
COLORS = np.random.default_rng(1).integers(0, 256, (20, 3))


@pytest.mark.parametrize(
    "colors",
    [COLORS, COLORS / 255, COLORS * 257, COLORS * 0.9999],
    ids=["uchar", "unit", "ushort", "interpolated"],
)
def test_ply_colors_show_in_trimesh_and_read_back_exactly(colors):
    channels = dict(zip(COLOR_CHANNELS, colors.T, strict=True))
    data = write_cloud(POINTS, channels, "ply")
    assert b"property uchar red\n" in data
    np.testing.assert_array_equal(trimesh.load(io.BytesIO(data), "ply").colors[:, :3], COLORS)
    np.testing.assert_equal(read_bytes(data, "a.ply").channels, channels)


def test_ply_header_is_ascii_and_keeps_names():
    data = write_cloud(POINTS, {"intensité": POINTS[:, 0]}, "ply")
    assert data.partition(b"end_header")[0].isascii()
    assert list(read_bytes(data, "a.ply").channels) == ["intensité"]


@pytest.mark.parametrize("up", ["z", "y", "x,z,-y"])
def test_ply_records_its_axes(up):
    shape = unpack_shape(pack_shape(read_bytes(write_cloud(POINTS, {}, "ply", up), "a.ply")))
    assert (shape.up, shape.up_source) == (up, "recorded")


def test_invalid_recorded_axes_are_refused():
    with pytest.raises(InputError, match="recorded axes 'x,x,y'"):
        read_bytes(write_cloud(POINTS, {}, "ply", "x,x,y"), "a.ply")


def make_sample(name, run, channels, length, success):
    clean, adversarial = (
        Prediction(label=label, confidence=1) for label in ("bed", "sofa" if success else "bed")
    )
    sample = Sample(
        position=0,
        name=name,
        run=run,
        source="model",
        attack="drop",
        label="bed",
        input=Input(kind="cloud", triangles=None, points=20, bounds=((0, 0, 0), (1, 1, 1)), up="y"),
        evaluations=[
            Evaluation(model="model", defense=None, clean=clean, adversarial=adversarial, success=success)
        ],
    )
    kept_channels = {name: values[:length] for name, values in channels.items()}
    return EvaluatedSample(
        sample, Shape(POINTS, channels=channels), Shape(POINTS[:length], channels=kept_channels)
    )


@pytest.mark.parametrize(
    ("runs", "names"), [((1, 1, 1), ["a", "b", "c"]), ((1, 1, 2), ["run=1/a", "run=1/b", "run=2/c"])]
)
def test_npz_export_has_results_and_reads_back(runs, names):
    channels = [{}, {"intensity": POINTS[:, 0]}, {"ring": POINTS[:, 1], "intensity": POINTS[:, 2]}]
    samples = list(map(make_sample, "abc", runs, channels, [20, 15, 18], [True, False, None], strict=True))
    data = save_to_bytes(write_clouds, samples)
    arrays = np.load(io.BytesIO(data))
    assert (arrays["lengths"].tolist(), arrays["success"].tolist()) == ([20, 15, 18], [1, 0, -1])
    assert (arrays["predictions"].tolist(), arrays["clean_channels"].shape) == (
        ["sofa", "bed", "bed"],
        (3, 20, 2),
    )
    entries = read_entries(data, "clouds.npz")
    assert [entry.name for entry in entries] == names
    for entry, sample in zip(entries, samples, strict=True):
        assert (entry.label, entry.shape.up, entry.shape.warnings) == ("bed", "y", ())
        np.testing.assert_array_equal(entry.shape.vertices, sample.adversarial.vertices)
        np.testing.assert_equal(entry.shape.channels, sample.adversarial.channels)
