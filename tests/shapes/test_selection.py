"""Which entries an audit takes, and in which axes its model receives them."""

from dataclasses import replace

import numpy as np
import pytest

from pointproof.errors import InputError
from pointproof.planning.preprocessing import UnitSphereTransform, resolve_up, sample_model_input
from pointproof.planning.selection import DatasetEntry, select_entries
from pointproof.shapes.shape import Shape
from pointproof.specs.axes import parse_axes
from pointproof.specs.cards import Card
from pointproof.specs.jobs import AuditOptions
from tests.shapes.files import make_hdf5, read_entries

CLOUDS = np.random.default_rng(0).normal(size=(2, 2048, 3)).astype(np.float32)
UNIT_CLOUDS = CLOUDS / np.linalg.norm(CLOUDS, axis=2).max(axis=1)[:, None, None]


def make_card(architecture="onnx", **fields):
    return Card(
        name="model", architecture={"name": architecture}, classes=("chair", "table", "bed"), **fields
    )


def make_entries(*names, split=None):
    return [DatasetEntry(name, name.split("/")[0], split, digest=name) for name in names]


def make_bundle_entries(filename, labels):
    return [DatasetEntry(f"{filename}/{index}", label, digest=filename) for index, label in enumerate(labels)]


def select(entries, adversarial=None, **options):
    return select_entries(entries, adversarial, [make_card()], AuditOptions(**options))


@pytest.mark.parametrize(
    "adversarial",
    [
        make_entries("chair/0000.npy", "table/0000.npy"),
        make_entries("Chair/0000.ply", "table/adversarial/0000.ply"),
        [DatasetEntry("0000", "0", digest="a"), DatasetEntry("0000", "1", digest="b")],
    ],
    ids=["same", "other-directories", "labels"],
)
def test_equal_stems_are_paired_within_their_class(adversarial):
    entries = make_entries("chair/test/0000.npy", "table/test/0000.npy", split="test")
    selected, _, _ = select(entries, adversarial[::-1])
    assert [entry.adversarial_digest for entry in selected] == [entry.digest for entry in adversarial]


@pytest.mark.parametrize(
    ("names", "cause"),
    [
        (["other/0.npy"], "matches 2 shapes"),
        (["table/1.npy"], "matches 0 shapes"),
        (["chair/1.npy", "chair/1.ply"], "both match"),
    ],
)
def test_ambiguous_pairs_are_refused(names, cause):
    with pytest.raises(InputError, match=cause):
        select(make_entries("chair/0.npy", "chair/1.npy", "table/0.npy"), make_entries(*names))


@pytest.mark.parametrize(
    ("splits", "expected"),
    [(["train", "val", "test"], "test"), (["train", "val"], "val"), (["train"], "train"), ([None], "all")],
)
def test_the_default_split_is_the_most_held_out(splits, expected):
    selected, _, split = select([DatasetEntry(f"chair/{split}.npy", "chair", split) for split in splits])
    assert ([entry.split or "all" for entry in selected], split) == ([expected], expected)


def test_a_stored_val_directory_without_a_split_is_val():
    entries = [DatasetEntry("train/chair/a.npy", "chair", "train"), DatasetEntry("val/chair/b.npy", "chair")]
    assert select(entries) == (entries[1:], (), "val")


def test_a_class_without_a_split_is_not_dropped_silently():
    entries = make_entries("chair/test/a.npy", split="test") + make_entries("bed/a.npy")
    with pytest.raises(InputError, match="no shape in split 'test': bed"):
        select(entries)
    assert [len(select(entries, split=split)[0]) for split in ("test", "all")] == [1, 2]


@pytest.mark.parametrize(
    ("files", "variants"),
    [
        (
            {"test_objectdataset.h5": "01", "test_objectdataset_scale75.h5": "0011"},
            ["objectdataset", "objectdataset_scale75"],
        ),
        ({"main_split/test.h5": "01", "split1/test.h5": "10"}, ["main_split", "split1"]),
        ({"data_uniform_1.npy": "01", "data_uniform_2.npy": "01"}, ["data_uniform_1", "data_uniform_2"]),
        ({"run=1": "01", "run=2": "0"}, ["run=1", "run=2"]),
    ],
)
def test_variants_must_be_chosen(files, variants):
    entries = [entry for name, labels in files.items() for entry in make_bundle_entries(name, labels)]
    with pytest.raises(
        InputError, match=f"2 variants of its objects: {', '.join(variants)}. Set `dataset_variant`"
    ):
        select(entries)
    for filename, variant in zip(files, variants, strict=True):
        assert {entry.digest for entry in select(entries, dataset_variant=variant)[0]} == {filename}
    assert len(select(entries, dataset_variant="all")[0]) == len(entries)


@pytest.mark.parametrize(
    "files",
    [
        {"ply_data_test0.h5": "01", "ply_data_test1.h5": "01"},
        {"data_0.npz": "01", "data_1.npz": "10"},
        {"chairs.npz": "00", "tables.npz": "11"},
    ],
)
def test_shards_are_joined(files):
    assert (
        len(
            select([entry for name, labels in files.items() for entry in make_bundle_entries(name, labels)])[
                0
            ]
        )
        == 4
    )


def get_network_axes(shape, card, requested=None):
    """The (3, 3) matrix that maps the file's coordinates to the network's."""
    z_up = UnitSphereTransform(np.zeros(3), 1, resolve_up(requested, shape, card)).to_z_up(np.eye(3))
    order, signs = parse_axes(card.up or "z")
    return z_up[:, order] * signs


def read_hdf5_shape(clouds):
    return read_entries(make_hdf5(data=clouds, label=[0, 1]), "a.h5")[0].shape


@pytest.mark.parametrize(
    ("clouds", "up"), [(CLOUDS, None), (CLOUDS, "y"), (CLOUDS, "z"), (UNIT_CLOUDS, None), (UNIT_CLOUDS, "y")]
)
def test_a_users_model_receives_the_files_own_points(clouds, up):
    shape, card = read_hdf5_shape(clouds), make_card(up=up)
    np.testing.assert_array_equal(get_network_axes(shape, card), np.eye(3))
    np.testing.assert_array_equal(sample_model_input(shape, card, 0)[0].vertices, clouds[0])


@pytest.mark.parametrize(
    ("clouds", "determinant"), [(CLOUDS, 1), (UNIT_CLOUDS, -1)], ids=["other", "modelnet"]
)
def test_a_zoo_model_gets_y_up_data_upright_and_only_modelnet_reflected(clouds, determinant):
    matrix = get_network_axes(read_hdf5_shape(clouds), make_card("pointnet", up="z"))
    assert (matrix[1].tolist(), np.linalg.det(matrix)) == ([0, 0, 1], determinant)


def test_stated_axes_override_the_format_and_the_card():
    shape, card = Shape(CLOUDS[0]), make_card(file_up="y")
    recorded = replace(shape, up_source="recorded")
    assert [resolve_up(None, shape, card), resolve_up(None, recorded, card)] == ["y", "z"]
    assert resolve_up("x,z,y", recorded, card) == "x,z,y"


def test_tiled_points_are_counted():
    cloud, _ = sample_model_input(Shape(np.resize(CLOUDS[0, :100], (1024, 3))), make_card(), 0)
    assert cloud.warnings == ("only 100 of the 1,024 points are distinct",)
