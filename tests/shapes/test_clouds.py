import contextlib
import io

import h5py
import laspy
import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from pypcd4 import Encoding, PointCloud

from pointproof.errors import InputError, LimitError
from pointproof.shapes.example import make_example_chair
from pointproof.shapes.read import READERS
from pointproof.shapes.write import write_cloud, write_mesh
from tests.shapes.files import make_hdf5, make_npz, read_bytes, save_to_bytes

POINTS = np.array([[1.5, -2, 3], [4, 5.25, 6], [7, 8, 9.125]])
SCAN = np.random.default_rng(0).integers(0, 9000, (40, 3)) / 1000 + [665171, 5648340, 233]
ROWS = "1.5,-2,3\n4,5.25,6\n7,8,9.125\n"


def make_las(compress):
    scan = laspy.create(point_format=6)
    scan.header.scales, scan.header.offsets = np.full(3, 0.001), np.floor(SCAN.min(axis=0))
    scan.x, scan.y, scan.z = SCAN.T
    scan.intensity = np.arange(len(SCAN))
    return save_to_bytes(scan.write, do_compress=compress)


def make_pcd(encoding):
    table = np.column_stack([SCAN, np.arange(len(SCAN))])
    cloud = PointCloud.from_points(table, ("x", "y", "z", "intensity"), [np.float64] * 4)
    return save_to_bytes(cloud.save, encoding)


SCANS = {
    "a.las": make_las(compress=False),
    "a.laz": make_las(compress=True),
    "text.pcd": make_pcd(Encoding.ASCII),
    "binary.pcd": make_pcd(Encoding.BINARY),
    "packed.pcd": make_pcd(Encoding.BINARY_COMPRESSED),
    "a.npz": make_npz(points=SCAN, intensity=np.arange(len(SCAN))),
    "a.h5": make_hdf5(xyz=SCAN, Intensity=np.arange(len(SCAN))),
    "a.npy": save_to_bytes(
        np.save, np.rec.fromarrays([*SCAN.T, np.arange(len(SCAN))], names="x,y,z,intensity")
    ),
    "a.ply": write_cloud(SCAN, {"intensity": np.arange(len(SCAN))}, "ply"),
    "a.pts": b"40\n" + write_cloud(SCAN, {"intensity": np.arange(len(SCAN))}, "xyz"),
}


@pytest.mark.parametrize("name", SCANS)
def test_georeferenced_scans_keep_precision_and_intensity(name):
    shape = read_bytes(SCANS[name], name)
    np.testing.assert_allclose(shape.vertices, SCAN, rtol=0, atol=1e-8)
    assert shape.channels["intensity"].tolist() == list(range(len(SCAN)))
    assert (shape.kind, shape.up, shape.warnings) == ("cloud", "z", ())


@pytest.mark.parametrize("name", SCANS)
def test_scans_that_are_truncated_or_past_a_limit_are_refused(name):
    with pytest.raises(InputError, match="truncated"):
        read_bytes(SCANS[name][: len(SCANS[name]) * 4 // 5], name)
    with pytest.raises(LimitError, match="max_points"):
        read_bytes(SCANS[name], name, max_points=39)


def test_a_laz_with_a_damaged_chunk_count_is_refused():
    data = bytearray(SCANS["a.laz"])
    start = int.from_bytes(data[96:100], "little")
    data[int.from_bytes(data[start : start + 8], "little") + 7] = 200
    with pytest.raises(InputError, match="truncated"):
        read_bytes(data, "a.laz")


@pytest.mark.parametrize(
    "text",
    [
        ROWS,
        ROWS.replace(",", "   "),
        ROWS.replace(",", "\t\t"),
        ROWS.replace(",", ", "),
        ROWS.replace(",", ";").replace(".", ","),
        ROWS.replace(",", " ").replace(".", ","),
        ROWS.replace("\n", ",\r\n,,,\r\n"),
        ROWS.replace("\n", ",tree\n"),
        ROWS.encode("utf-16"),
        "3\n" + ROWS,
        "# x y z\n" + ROWS.replace(",", " ") + "# the end\n",
        "//X,Y,Z\n" + ROWS,
        ("Scan of Zürich, 2024\n\nX (m),Y (m),Z (m)\n" + ROWS).encode("cp1252"),
        '\ufeff"x","y","z"\n"1,5","-2","3"\n"4","5,25","6"\n"7","8","9,125"',
        "name;Z;Northing;Easting\nP1;3;-2;1,5\nP2;6;5,25;4\nP3;9,125;8;7\n",
        ",x,y,z\n0,1.5,-2,3\n1,4,5.25,6\n2,7,8,9.125\n",
        "x,y,z\n1.5,-2,3\nx,y,z\n4,5.25,6\n7,8,9.125\n",
    ],
)
def test_tables_tolerate_formatting(text):
    shape = read_bytes(text, "a.CSV")
    np.testing.assert_array_equal(shape.vertices, POINTS)
    assert (shape.channels, shape.warnings) == ({}, ())


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (ROWS + "1,2\n", "Line 4 .* 2 values where 3"),
        (ROWS + "1,2,3,4\n", "Line 4 .* 4 values where 3"),
        ("about " + ROWS, "Line 1 .*'about 1.5' is not a plain number"),
        ("x;y;z\n1,234;5.5;6\n2;3;4\n", "mix commas"),
        ("x;y;z\n1.234,5;5;6\n2;3;4\n", "digit grouping"),
        ("x,y,z\n1,5,2,5,3,5\n", "names 3 columns"),
        ("1,05,2,50,3,25\n4,10,5,00,6,75\n", "both decimals and columns"),
        ("0,1,2\n" + ROWS, "pandas"),
        ("id,x,y\n" + ROWS, "Name three of them"),
        ("lat,lon,height\n" + ROWS, "Name three of them"),
        ("".join(f"{row} 0.5 {row}.25 1.5\n" for row in range(9)), "may be an id"),
        ("id,x,y,z\n1,1,2,3\n2,4,5,6\nTotal,5,7,9\n", "sums up"),
        ("x,y,z\n", "no points"),
        ("nan nan nan\n", "no points"),
        ("1 2 3\n1 2 3\n", "no extent"),
    ],
)
def test_ambiguous_tables_raise_with_cause(text, cause):
    with pytest.raises(InputError, match=cause):
        read_bytes(text, "a.csv")


def test_rows_without_coordinates_are_dropped_and_counted():
    shape = read_bytes("x,y,z,i\nnan,nan,nan,1\n1,2,3,2\n,4,5,3\n6,7,8,4\n", "a.csv")
    assert shape.vertices.tolist() == [[1, 2, 3], [6, 7, 8]]
    assert shape.channels["intensity"].tolist() == [2, 4]
    assert "Dropped 2 of 4" in shape.warnings[0]


def test_a_title_without_a_header_is_reported():
    assert "My scan" in read_bytes("My scan\n" + ROWS, "a.xyz").warnings[0]


@pytest.mark.parametrize(("scale", "up", "first"), [(1, "x,z,y", "nx"), (50, "z", "column4")])
def test_only_normalized_text_with_normals_is_modelnets(scale, up, first):
    shape = read_bytes(
        save_to_bytes(np.savetxt, np.hstack([scale * np.eye(3), np.eye(3)]), delimiter=","), "a.txt"
    )
    assert (shape.up, next(iter(shape.channels))) == (up, first)


def test_packed_pcd_colors_are_unpacked():
    header = "FIELDS x y z rgb\nSIZE 4 4 4 4\nTYPE F F F F\nPOINTS 2\nDATA ascii\n"
    for color in (0x102030, float(np.uint32(0x102030).view(np.float32))):
        shape = read_bytes(f"{header}0 0 0 {color}\n1 1 1 {color}\n", "a.pcd")
        assert [values[0] for values in shape.channels.values()] == [16, 32, 48]


@pytest.mark.parametrize("array", [SCAN[None], SCAN.T, np.asfortranarray(SCAN), SCAN.astype(">f8")])
def test_array_layouts(array):
    np.testing.assert_array_equal(read_bytes(save_to_bytes(np.save, array), "a.npy").vertices, SCAN)


@pytest.mark.parametrize(
    ("array", "cause"),
    [(np.array([{}]), "pickled"), (np.ones((2, 5, 3)), "data set"), (np.ones((5, 2)), "need x, y and z")],
)
def test_unusable_arrays(array, cause):
    with pytest.raises(InputError, match=cause):
        read_bytes(save_to_bytes(np.save, array), "a.npy")


def test_an_npz_is_limited_by_its_unpacked_size():
    with pytest.raises(LimitError, match="max_shape_bytes"):
        read_bytes(make_npz(points=np.zeros((100_000, 3))), "a.npz", max_shape_bytes=100_000)


def test_an_npz_with_faces_is_a_mesh():
    assert read_bytes(make_npz(vertices=POINTS, faces=[[2, 1, 0]]), "a.npz").faces.tolist() == [[2, 1, 0]]


def test_hdf5_storage_in_another_file_is_not_read(tmp_path):
    SCAN.tofile(tmp_path / "raw")
    file = io.BytesIO()
    with h5py.File(file, "w") as root:
        root.create_dataset("points", SCAN.shape, "f8", external=tmp_path / "raw")
    with pytest.raises(InputError, match="another file"):
        read_bytes(file.getvalue(), "a.h5")


@settings(derandomize=True, deadline=None, max_examples=20)
@given(data=st.data(), dtype=st.sampled_from([np.float32, np.float64]), columns=st.integers(3, 7))
@pytest.mark.parametrize("extension", ["ply", "npy", "xyz"])
def test_written_clouds_read_back_exactly(extension, data, dtype, columns):
    values = st.floats(-(2**30), 2**30, width=np.finfo(dtype).bits)
    table = data.draw(arrays(dtype, (6, columns), elements=values))
    table[:2, 0] = 0, 1
    channels = {f"column{index + 1}": table[:, index] for index in range(3, columns)}
    shape = read_bytes(write_cloud(table[:, :3], channels, extension), f"a.{extension}")
    np.testing.assert_array_equal(np.column_stack([shape.vertices, *shape.channels.values()]), table)
    assert (list(shape.channels), shape.vertices.dtype) == (list(channels), np.float64)


def test_float32_is_written_as_float32():
    points = POINTS.astype(np.float32)
    assert np.load(io.BytesIO(write_cloud(points, {}, "npy"))).dtype == np.float32
    assert write_cloud(points, {}, "ply").endswith(b"float z\nend_header\n" + points.tobytes())


def test_a_written_mesh_reads_back_exactly():
    chair = make_example_chair()
    shape = read_bytes(write_mesh(chair), "chair.ply")
    np.testing.assert_array_equal(shape.vertices, chair.vertices)
    np.testing.assert_array_equal(shape.faces, chair.faces)


@pytest.mark.parametrize("extension", READERS)
def test_a_file_of_another_format_raises_only_input_errors(extension):
    for data in SCANS.values():
        with contextlib.suppress(InputError):
            assert np.isfinite(read_bytes(data, f"a.{extension}").vertices).all()
