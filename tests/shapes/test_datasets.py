import io
import tracemalloc
import zipfile
import zlib
from collections import Counter

import inflate64
import numpy as np
import pytest

from pointproof.errors import InputError, LimitError
from pointproof.shapes.datasets import read_dataset, read_dataset_path
from pointproof.shapes.manifests import write_manifest_archive
from tests.shapes.files import make_hdf5, make_npz, make_tar, make_zip, read_entries, save_to_bytes
from tests.shared import SHARED, needs_shared

MESH = b"OFF\n3 1 0\n0 0 0\n1 0 0\n0 1 0\n3 0 1 2\n"
CLOUDS = np.random.default_rng(0).random((3, 8, 3))
CLOUDS /= np.linalg.norm(CLOUDS, axis=2).max(axis=1)[:, None, None]


@pytest.fixture(params=["zip", "tar", "directory"])
def read_files(request, tmp_path):
    def read(files):
        if request.param == "zip":
            return read_entries(make_zip(files), "set.ZIP")
        if request.param == "tar":
            return read_entries(make_tar(files), "set.tar.gz")
        for name, data in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_bytes(data)
        return list(read_dataset_path(tmp_path))

    return read


@pytest.mark.parametrize(
    "locations",
    [
        {"bed/a.off": ("bed", None), "chair/b.OFF": ("chair", None)},
        {"top/bed/train/a.off": ("bed", "train"), "top/chair/test/b.off": ("chair", "test")},
        {
            "Test/bed/a.off": ("bed", "test"),
            "train/bed/a.off": ("bed", "train"),
            "val/bed/a.off": ("bed", "val"),
        },
        {"top/bed/a.off": ("bed", None)},
        {"top/bed/1/models/a.off": ("bed", None), "top/chair/b.off": ("chair", None)},
        {"car/test/a.off": ("car", "test"), "train/test/b.off": ("train", "test")},
    ],
)
def test_classes_and_splits_come_from_directories(read_files, locations):
    ignored_files = [
        "__MACOSX/bed/._a.off",
        ".DS_Store",
        "README.txt",
        "meta.csv",
        "bed/._a.off",
        "bed/Thumbs.db",
    ]
    entries = read_files(dict.fromkeys(locations, MESH) | dict.fromkeys(ignored_files, b"\0"))
    assert {entry.name: (entry.label, entry.split) for entry in entries} == {
        name.removeprefix("top/"): value for name, value in locations.items()
    }
    assert all(entry.shape.faces.tolist() == [[0, 1, 2]] for entry in entries)


def test_unreadable_entries_are_listed_with_their_causes(read_files):
    files = {"bed/a.off": MESH[:-8], "bed/b.off": MESH, "bed/c.fbx": b"?", "loose.off": MESH}
    truncated, valid, unknown, loose = read_files(files)
    assert (truncated.label, truncated.shape, valid.error) == ("bed", None, None)
    assert truncated.error.startswith("The file is truncated")
    assert "format" in unknown.error
    assert "no class directory" in loose.error


def test_modelnets_resampled_text(read_files):
    cloud = b"1,0,0,1,0,0\n0,0.5,0,0,1,0\n"
    files = {
        "m/bed/bed_0001.txt": cloud,
        "m/tv_stand/tv_stand_0002.txt": cloud,
        "m/filelist.txt": b"bed/bed_0001.txt\n",
        "m/modelnet40_train.txt": b"bed_0001\r\n",
        "m/modelnet40_test.txt": b"tv_stand_0002\r\n",
    }
    entries = [(entry.label, entry.split, entry.shape.up) for entry in read_files(files)]
    assert entries == [("bed", "train", "x,z,y"), ("tv_stand", "test", "x,z,y")]


def test_modelnets_hdf5_with_its_class_names(read_files):
    files = {
        "m/ply_data_test0.h5": make_hdf5(data=CLOUDS[:2], label=[[1], [0]], normal=-CLOUDS[:2]),
        "m/ply_data_train0.h5": make_hdf5(data=CLOUDS[2:], label=[[1]]),
        "notes.txt": b"Downloaded in May.",
        "m/shape_names.txt": b"bed\nchair\n",
        "m/test_files.txt": b"data/m/ply_data_test0.h5\n",
    }
    entries = read_files(files)
    assert [(e.label, e.split) for e in entries] == [("chair", "test"), ("bed", "test"), ("chair", "train")]
    np.testing.assert_array_equal([entry.shape.vertices for entry in entries], CLOUDS)
    np.testing.assert_array_equal(entries[1].shape.channels["ny"], -CLOUDS[1, :, 1])
    assert entries[0].shape.up == "x,z,y"


def test_class_directories_of_single_npz_clouds(read_files):
    (entry,) = read_files({"bed/a.npz": make_npz(points=CLOUDS[0], label=7)})
    assert (entry.label, len(entry.shape.vertices)) == ("bed", 8)


@pytest.mark.parametrize(
    ("name", "data", "labels"),
    [
        (
            "a.npz",
            make_npz(points=CLOUDS, labels=[1, 0, 1], classes=["bed", "chair"]),
            ["chair", "bed", "chair"],
        ),
        ("a.npz", make_npz(points=np.asfortranarray(CLOUDS), labels=[2.0, 0.0, 1.0]), ["2", "0", "1"]),
        ("a.npz", make_npz(points=CLOUDS, labels=["a", "b", "c"]), ["a", "b", "c"]),
        ("a.h5", make_hdf5(data=CLOUDS, label=[[5], [6], [7]]), ["5", "6", "7"]),
        ("a.h5", make_hdf5(points=CLOUDS, labels=["a", "b", "c"]), ["a", "b", "c"]),
    ],
    ids=["classes", "numbers", "texts", "modelnet", "hdf5-texts"],
)
def test_labels_in_one_file(name, data, labels):
    entries = read_entries(data, name)
    assert [entry.label for entry in entries] == labels
    np.testing.assert_array_equal([entry.shape.vertices for entry in entries], CLOUDS)


def test_a_bad_cloud_is_only_one_unreadable_entry():
    entries = read_entries(
        make_npz(points=CLOUDS * [[[1]], [[0]], [[1]]], labels=[0] * 3, names=list("abc")), "a.npz"
    )
    assert [(entry.name, entry.shape is None) for entry in entries] == [
        ("a", False),
        ("b", True),
        ("c", False),
    ]
    assert "no extent" in entries[1].error


BAD_SETS = {
    "not a class": ("a.npz", make_npz(points=CLOUDS, labels=[0, 1, 2], classes=["a", "b"])),
    "one for each of 3": ("a.npz", make_npz(points=CLOUDS, labels=[0, 1])),
    "Save `points`": ("a.npz", make_npz(points=CLOUDS)),
    "pickled": ("a.npz", make_npz(points=CLOUDS, labels=np.array([0, 1, None]))),
    "no shapes": ("a.zip", make_zip({"a.off": MESH})),
    "damaged": ("a.zip", make_zip({"bed/a.off": MESH})[:-9]),
    "archive is truncated": ("a.tar", make_tar({"bed/a.off": MESH, "bed/b.off": MESH}, "w")[:1024]),
    "must end in": ("a.rar", b"Rar!"),
}


@pytest.mark.parametrize("cause", BAD_SETS)
def test_unusable_sets_raise_with_cause(cause):
    name, data = BAD_SETS[cause]
    with pytest.raises(InputError, match=cause):
        read_entries(data, name)


@pytest.mark.parametrize("limit", ["max_unpacked_bytes", "max_dataset_bytes", "max_dataset_entries"])
@pytest.mark.parametrize("name", ["a.zip", "a.tgz", "a.npz"])
def test_limits(name, limit):
    files = {"bed/a.off": MESH, "bed/b.off": MESH}
    data = {
        "a.zip": make_zip(files),
        "a.tgz": make_tar(files),
        "a.npz": make_npz(points=CLOUDS, labels=[0] * 3),
    }[name]
    with pytest.raises(LimitError, match=limit):
        read_entries(data, name, **{limit: 1})


def test_member_names_are_only_labels(tmp_path, monkeypatch):
    (tmp_path / "inside").mkdir()
    monkeypatch.chdir(tmp_path / "inside")
    entries = read_entries(make_zip({"../bed/a.off": MESH, "chair\\b.off": MESH}), "a.zip")
    assert [entry.name for entry in entries] == ["bed/a.off", "chair/b.off"]
    assert list(tmp_path.rglob("*")) == [tmp_path / "inside"]


def test_memory_does_not_grow_with_an_npz():
    points = np.tile(np.eye(3), (100, 50_000 // 3, 1))
    file = io.BytesIO(make_npz(points=points, labels=np.zeros(100)))
    tracemalloc.start()
    count = sum(entry.shape is not None for entry in read_dataset(file, "a.npz"))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert count == 100
    assert peak < points.nbytes / 4


@needs_shared
def test_real_sets():
    meshes = read_dataset_path(SHARED / "data" / "modelnet10_test_meshes.zip")
    counts = Counter((entry.label, entry.split, entry.error) for entry in meshes)
    assert (len(counts), counts["night_stand", "test", None]) == (10, 40)
    first = next(read_dataset_path(SHARED / "data" / "modelnet40_test.npz"))
    assert (first.name, first.label, first.shape.vertices.shape) == ("airplane_0627", "airplane", (1024, 3))


def summarize(entries):
    assert [entry.error for entry in entries if entry.error] == []
    return sorted((entry.name, entry.label, entry.split) for entry in entries)


def make_npy(array):
    return save_to_bytes(np.save, np.asarray(array))


@pytest.mark.parametrize("wrapper", ["ModelNet10/", "download/v2/"])
@pytest.mark.parametrize(
    "files",
    [
        {"test/bed/a.off": MESH, "train/chair/b.off": MESH},
        {f"{split}.npz": make_npz(points=CLOUDS, labels=[0, 1, 0]) for split in ("train", "test")},
        {"scans/a.off": MESH, "scans/b.off": MESH, "list.csv": b"path,label\nscans/a.off,x\nscans/b.off,y"},
    ],
    ids=["directories", "bundles", "manifest"],
)
def test_names_do_not_depend_on_wrapper_directories(files, wrapper):
    wrapped = {wrapper + name: data for name, data in files.items()}
    assert summarize(read_entries(make_zip(wrapped), "a.zip")) == summarize(
        read_entries(make_zip(files), "a.zip")
    )


def test_shapenet_part(read_files):
    points = b"0 0 0\n1 2 3\n"
    entries = read_files(
        {
            "part/synsetoffset2category.txt": b"Chair\t03001627\nTable\t04379243\n",
            "part/train_test_split/shuffled_test_file_list.json": b'["shape_data/03001627/a"]',
            "part/train_test_split/shuffled_val_file_list.json": b'["shape_data/04379243/a"]',
            "part/03001627/points/a.pts": points,
            "part/03001627/points_label/a.seg": b"1\n2\n",
            "part/03001627/seg_img/a.png": b"?",
            "part/04379243/points/a.pts": points,
        }
    )
    assert summarize(entries) == [
        ("03001627/points/a.pts", "Chair", "test"),
        ("04379243/points/a.pts", "Table", "val"),
    ]
    assert {(entry.shape.up, entry.shape.up_source) for entry in entries} == {("y", "guess")}


def test_one_class_of_shapenet_core(read_files):
    files = {
        "all.csv": b"id,synsetId,subSynsetId,modelId,split\n1,02691156,0,a1,test\n2,02691156,0,b2,train\n"
    }
    for model_id in "a1", "b2":
        stem = f"02691156/{model_id}/models/model_normalized"
        files |= {f"{stem}.obj": b"v 0 0 0\nv 1 0 0\nv 0 1 0\nf 1 2 3\n"}
        files |= {f"{stem}.{extension}": b"?" for extension in ("mtl", "json", "solid.binvox")}
    assert [row[1:] for row in summarize(read_files(files))] == [("airplane", "test"), ("airplane", "train")]


def test_annotations_beside_shapes_are_not_shapes(read_files):
    companions = ["bed/a.txt", "bed/a.bin", "bed/a.custom", "bed/a_labels.npy", "bed/label_2/a.txt"]
    entries = read_files({"bed/a.off": MESH, "chair/b.off": MESH} | dict.fromkeys(companions, b"1"))
    assert summarize(entries) == [("bed/a.off", "bed", None), ("chair/b.off", "chair", None)]


@pytest.mark.parametrize("column_count", [4, 5])
def test_lidar_crops_take_their_class_from_the_name_and_share_a_width(read_files, column_count):
    table = np.random.default_rng(0).random((20, column_count), dtype=np.float32)
    files = {"000012_Car_0.bin": table, "9f3e_traffic_cone_11.bin": table[:7]}
    entries = read_files({f"gt_database/{name}": rows.tobytes() for name, rows in files.items()})
    assert summarize(entries) == [
        ("000012_Car_0.bin", "Car", None),
        ("9f3e_traffic_cone_11.bin", "traffic_cone", None),
    ]
    np.testing.assert_array_equal(entries[0].shape.vertices, table[:, :3])


def test_if_defense_npz():
    data = make_npz(
        test_pc=CLOUDS[:2], test_label=[8, 33], target_label=[0, 2], train_pc=CLOUDS[2:], train_label=[1]
    )
    entries = read_entries(data, "attack_data.npz")
    assert summarize(entries) == [
        ("test/0", "8", "test"),
        ("test/1", "33", "test"),
        ("train/0", "1", "train"),
    ]
    assert entries[0].shape.up == "x,z,y"


def test_points_and_labels_in_separate_npy_files(read_files):
    files = {
        "train_points": CLOUDS[:1],
        "train_labels": [[4]],
        "test_points": CLOUDS[1:],
        "test_labels": [5, 6],
    }
    entries = read_files({f"set/{stem}.npy": make_npy(array) for stem, array in files.items()})
    assert [row[1:] for row in summarize(entries)] == [("5", "test"), ("6", "test"), ("4", "train")]


@pytest.mark.parametrize(
    "text",
    [
        "path,label\nscans/a.off,bed\nscans/b.off,chair\nscans/gone.off,bed\n",
        "scans/a.off,bed\nscans/b.off,chair\nscans/gone.off,bed\n",
        "\ufeffMy scans\r\n\r\nClass;File name\r\nbed; scans\\a.off\r\n"
        ';\r\n"chair";./scans/b.off\r\nbed;scans/gone.off',
    ],
)
def test_a_csv_lists_local_files_and_packs_to_the_same_data_set(tmp_path, text):
    (tmp_path / "scans").mkdir()
    for name in "a.off", "b.off":
        (tmp_path / "scans" / name).write_bytes(MESH)
    (manifest := tmp_path / "list.csv").write_bytes(text.encode())
    packed = save_to_bytes(lambda file: write_manifest_archive(manifest, file))
    for *readable, missing in list(read_dataset_path(manifest)), read_entries(packed, "a.zip"):
        assert summarize(readable) == [("a.off", "bed", None), ("b.off", "chair", None)]
        assert (missing.name, missing.error[:21]) == ("gone.off", "There is no such file")


def test_an_uploaded_csv_never_opens_local_files(tmp_path):
    (tmp_path / "a.off").write_bytes(MESH)
    manifest = f"path,label\n{tmp_path}/a.off,bed\n".encode()
    with pytest.raises(InputError, match="never opened"):
        read_entries(manifest, "list.csv")
    [entry] = read_entries(make_zip({"list.csv": manifest}), "a.zip")
    assert entry.shape is None


def test_a_mistyped_path_is_reported_as_missing(tmp_path):
    with pytest.raises(InputError, match="no such file"):
        list(read_dataset_path(tmp_path / "tset.zip"))


def make_deflate64_zip(data, declared_data):
    deflater = inflate64.Deflater()
    compressed = deflater.deflate(data) + deflater.flush()
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w") as archive:
        archive.writestr("bed/a.off", compressed)
        info = archive.getinfo("bed/a.off")
        info.compress_type, info.file_size, info.CRC = 9, len(declared_data), zlib.crc32(declared_data)
    return file.getvalue()


def test_deflate64_is_read_and_held_to_its_declared_size():
    assert summarize(read_entries(make_deflate64_zip(MESH, MESH), "a.zip")) == [("bed/a.off", "bed", None)]
    [entry] = read_entries(make_deflate64_zip(MESH + b" " * 10**5, MESH), "a.zip")
    assert "wrong size" in entry.error


def test_class_indices_written_as_floats():
    files = {"a.off": MESH, "b.off": MESH, "test.csv": b"path,label\na.off,3.0\nb.off,1.2E+01\n"}
    assert summarize(read_entries(make_zip(files), "a.zip")) == [
        ("a.off", "3", "test"),
        ("b.off", "12", "test"),
    ]
