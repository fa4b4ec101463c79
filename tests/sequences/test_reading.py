from dataclasses import replace
from itertools import product

import numpy as np
import pytest

import pointproof
from pointproof.errors import InputError, LimitError
from pointproof.shapes.datasets import read_dataset, read_dataset_path
from pointproof.shapes.manifests import write_manifest_archive
from pointproof.shapes.packed import pack_shape, unpack_shape
from pointproof.shapes.read import read_shape_path
from pointproof.shapes.shape import Shape
from pointproof.shapes.write import write_cloud, write_mesh
from pointproof.shapes.write_sequence import write_sequence
from tests.sequences.factories import load_height_model, make_mesh_sequence, stack_frames
from tests.shapes.files import make_hdf5, make_npz, make_tar, make_zip, read_bytes, read_entries

SEQUENCE = make_mesh_sequence(3)
VERTICES = stack_frames(SEQUENCE)
FILES = [write_mesh(frame) for frame in SEQUENCE.frames]


def write_files(directory, files):
    for name, data in files.items():
        (directory / name).parent.mkdir(parents=True, exist_ok=True)
        (directory / name).write_bytes(data)
    return directory


@pytest.mark.parametrize(
    "names",
    [
        ["8.ply", "9.ply", "10.ply"],
        ["bareteeth.000009.ply", "bareteeth.000010.ply", "bareteeth.000011.ply"],
        ["take/Frame 9.PLY", "take/frame 10.ply", "take/frame 011.ply"],
        ["scan (9).ply", "scan (10).ply", "scan (11).ply"],
        ["t=0.25.ply", "t=0.5.ply", "t=1.ply"],
        ["1617000000.95.ply", "1617000001.ply", "1617000001.125.ply"],
        ["2024-01-31_23-59-58.ply", "2024-01-31_23-59-59.ply", "2024-02-01_00-00-00.ply"],
        ["F001_9_v2.ply", "F001_10_v2.ply", "F001_11_v2.ply"],
        ["take/9/mesh.ply", "take/10/mesh.ply", "take/11/mesh.ply"],
    ],
)
def test_frames_are_ordered_by_their_numbers(names, tmp_path):
    files = dict(reversed(list(zip(names, FILES, strict=True))))
    files |= {"README.md": b"#", "._9.ply": b"?", "9.png": b"?", "__MACOSX/9.ply": b"?"}
    for sequence in (
        read_bytes(make_zip(files), "a.zip"),
        read_bytes(make_tar(files), "a.tar.gz"),
        read_shape_path(write_files(tmp_path, files)),
    ):
        np.testing.assert_array_equal(stack_frames(sequence), VERTICES)
        assert sequence.has_shared_topology
        assert sequence.warnings == ()


def test_skipped_tables_and_missing_numbers_are_reported():
    files = {
        f"{n}.txt": write_cloud(points, {}, "xyz") for n, points in zip((1, 2, 5), VERTICES, strict=True)
    }
    sequence = read_bytes(make_zip(files | {"timestamps.txt": b"0.1\n0.2\n0.5\n"}), "a.zip")
    np.testing.assert_array_equal(stack_frames(sequence), VERTICES)
    assert sequence.warnings == (
        "Skipped files that are not frames: timestamps.txt.",
        "Frame numbers are missing after 2.txt.",
    )


def test_archive_of_one_file_is_a_single_shape():
    shape = read_bytes(make_zip({"chair.ply": FILES[0], "chair.png": b"?"}), "chair.zip")
    assert pack_shape(shape) == pack_shape(read_bytes(FILES[0], "chair.ply"))


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ({"chair.ply": FILES[0], "table.ply": FILES[1]}, "order of the frames is unknown"),
        ({"1.ply": FILES[0], "2.ply": FILES[1], "2 - Copy.ply": FILES[1]}, "2 - Copy.ply and 1.ply differ"),
        ({"1.ply": FILES[0], "01.ply": FILES[1], "2.ply": FILES[2]}, "01.ply and 1.ply have the same"),
        (dict.fromkeys(["a/1.ply", "a/2.ply", "b/1.ply"], FILES[0]), "several directories: a/, b/"),
        (dict.fromkeys(["s1_0.ply", "s1_1.ply", "s2_0.ply"], FILES[0]), "start again at each of s1_0.ply"),
        ({"1.ply": FILES[0], "2.ply": write_mesh(Shape(VERTICES[1]))}, "a mesh and the other a cloud"),
        ({"1.ply": FILES[0], "2.ply": write_mesh(Shape(10 * VERTICES[0], SEQUENCE.faces))}, "same units"),
        (
            {"1.ply": FILES[0], "2.ply": write_mesh(replace(SEQUENCE.frames[1], up="y"))},
            "axes are 'z' and 'y'",
        ),
        ({"1.ply": FILES[0], "2.ply": FILES[1][:-20]}, "a.zip: 2.ply: "),
        (dict.fromkeys(["1.npz", "2.npz"], make_npz(frames=VERTICES)), "1.npz is itself a sequence"),
        ({"template.ply": FILES[0], "1.npy": b"?", "2.npy": b"?"}, "template.ply and 1.npy differ"),
        ({"1.fbx": b"?", "2.fbx": b"?"}, "FBX format is not read"),
    ],
)
def test_frames_that_do_not_match_are_refused_with_the_cause(files, cause):
    with pytest.raises(InputError, match=cause):
        read_bytes(make_zip(files), "a.zip")


@pytest.mark.parametrize("limit", [{"max_frames": 2}, {"max_points": 100}, {"max_shape_bytes": 3000}])
def test_limits_apply_to_all_frames_together(limit):
    files = {f"{index}.ply": data for index, data in enumerate(FILES)}
    assert read_bytes(FILES[0], "a.ply", **limit).faces is not None
    for data, name in (
        (make_zip(files), "a.zip"),
        (make_tar(files), "a.tgz"),
        (make_npz(frames=VERTICES), "a.npz"),
    ):
        with pytest.raises(LimitError, match=next(iter(limit))):
            read_bytes(data, name, **limit)


def test_polygon_that_becomes_concave_keeps_the_topology():
    def make_obj(corner):
        vertices = [(0, 0), corner, (2, 2), (0, 2), *((x, y) for x in range(3, 8) for y in (0, 2))]
        quads = [(1, 2, 3, 4), *((i, i + 2, i + 3, i + 1) for i in range(5, 13, 2))]
        return "".join(
            [*(f"v {x} {y} 0\n" for x, y in vertices), *("f {} {} {} {}\n".format(*q) for q in quads)]
        )

    files = {"1.obj": make_obj((2, 0)), "2.obj": make_obj((0.8, 1.2))}
    first, second = (read_bytes(data, name) for name, data in files.items())
    assert not np.array_equal(first.faces, second.faces)
    assert read_bytes(make_zip(files), "a.zip").has_shared_topology


@pytest.mark.parametrize(("save", "name"), [(make_npz, "a.npz"), (make_hdf5, "a.h5")])
def test_array_with_faces_is_a_mesh_sequence(save, name):
    colors, heat = np.ones((42, 3)), VERTICES[..., 0]
    sequence = read_bytes(save(vertices=VERTICES, faces=SEQUENCE.faces, colors=colors, heat=heat), name)
    np.testing.assert_array_equal(stack_frames(sequence), VERTICES)
    np.testing.assert_array_equal([frame.channels["heat"] for frame in sequence.frames], heat)
    assert sequence.has_shared_topology
    assert set(sequence.frames[0].channels) == {"red", "green", "blue", "heat"}


@pytest.mark.parametrize("arrays", [{}, {"faces": SEQUENCE.faces, "labels": np.arange(3)}])
def test_array_that_may_be_a_batch_is_refused(arrays):
    with pytest.raises(InputError, match="3 clouds or the frames of one sequence"):
        read_bytes(make_npz(points=VERTICES, **arrays), "a.npz")


@pytest.mark.parametrize("format", ["npz", "zip"])
@pytest.mark.parametrize("faces", [None, SEQUENCE.faces])
def test_written_and_packed_sequences_read_back_exactly(format, faces):
    frames = [Shape(points + 1e6, faces, {"intensity": points[:, 0] / 3}) for points in VERTICES]
    expected = replace(frames[0], up="y", up_source="recorded").with_frames(frames)
    sequence = read_bytes(write_sequence(expected, format, "y"), f"a.{format}")
    assert pack_shape(unpack_shape(pack_shape(sequence))) == pack_shape(expected)
    np.testing.assert_array_equal(stack_frames(unpack_shape(pack_shape(sequence))), VERTICES + 1e6)


def test_packing_keeps_the_faces_of_each_frame():
    frames = [make_mesh_sequence(subdivisions=count).frames[0] for count in (0, 1)]
    sequence = unpack_shape(pack_shape(frames[0].with_frames(frames)))
    assert [len(frame.faces) for frame in sequence.frames] == [20, 80]


def list_entries(entries):
    return sorted((e.name, e.label, e.split, e.error or len(e.shape.frames)) for e in entries)


def test_directories_of_a_data_set_are_sequences_only_on_request(tmp_path):
    files = {f"test/{name}/{index}.ply": FILES[index] for name in ("fear/s1", "joy/s2") for index in range(3)}
    files |= {f"test/joy/take_{index}.ply": FILES[index] for index in range(2)}
    files["test/joy/s3.npz"] = write_sequence(SEQUENCE, "npz")
    frame_counts = [entry[3] for entry in list_entries(read_entries(make_zip(files), "a.zip"))]
    assert sorted(frame_counts) == [0] * 8 + [3]
    files |= {"test/fear/s4.zip": write_sequence(SEQUENCE, "zip"), "test/fear/s5/0.ply": FILES[0]}
    entries = list_entries(read_dataset_path(write_files(tmp_path, files), sequences=True))
    assert "It has one frame" in entries.pop(2)[3]
    assert entries == [
        ("test/fear/s1", "fear", "test", 3),
        ("test/fear/s4.zip", "fear", "test", 3),
        ("test/joy/s2", "joy", "test", 3),
        ("test/joy/s3.npz", "joy", "test", 3),
        ("test/joy/take", "joy", "test", 2),
    ]


def test_manifest_lists_directories_of_frames(tmp_path):
    files = {f"{name}/{index}.ply": FILES[index] for name in ("s1/joy", "s2/fear") for index in range(3)}
    directory = write_files(
        tmp_path / "data", files | {"list.csv": b"path,label\ns1/joy,joy\ns2\\fear\\,fear\n"}
    )
    expected = [("s1/joy", "joy", None, 3), ("s2/fear", "fear", None, 3)]
    for path in directory, directory / "list.csv":
        assert list_entries(read_dataset_path(path, sequences=True)) == expected
    with (tmp_path / "a.zip").open("w+b") as file:
        write_manifest_archive(directory / "list.csv", file, sequences=True)
        assert list_entries(read_dataset(file, "a.zip", sequences=True)) == expected


def test_bundle_holds_sequences():
    data = make_npz(
        points=[VERTICES, VERTICES + 1], labels=["a", "b"], faces=SEQUENCE.faces, frame_counts=[3, 2]
    )
    first, second = read_entries(data, "a.npz")
    assert first.shape.has_shared_topology
    np.testing.assert_array_equal(stack_frames(second.shape), VERTICES[:2] + 1)


def test_sequence_files_may_hold_their_label():
    data = make_npz(vertices=VERTICES, faces=SEQUENCE.faces, label=1)
    entries = read_entries(make_zip({"fear/a.npz": data, "joy/b.npz": data}), "a.zip")
    assert list_entries(entries) == [("fear/a.npz", "fear", None, 3), ("joy/b.npz", "joy", None, 3)]


def test_changing_only_the_middle_frame_is_refused():
    with pytest.raises(InputError, match="does not support sequences"):
        replace(SEQUENCE, vertices=SEQUENCE.vertices + 1)


def test_takes_of_a_single_class_are_refused_with_the_cause(tmp_path):
    for take, index in product(("take1", "take2"), range(2)):
        (directory := tmp_path / "high" / take).mkdir(parents=True, exist_ok=True)
        np.save(directory / f"{index}.npy", np.random.default_rng(index).random((64, 3)))
    with pytest.raises(
        InputError, match=r"lacks: take1, take2\..* contains all the others is not read as a class"
    ):
        pointproof.audit(load_height_model(), tmp_path, attacks="noise", sequences=True)
