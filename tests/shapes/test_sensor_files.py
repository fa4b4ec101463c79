"""Files from LiDAR, laser scanners, depth cameras and Gaussian splatting."""

import laspy
import numpy as np
import pye57
import pytest
from laspy.vlrs.known import WktCoordinateSystemVlr

from pointproof.errors import InputError, LimitError
from pointproof.shapes.write import write_cloud
from tests.factories import make_test_clouds
from tests.shapes.files import read_bytes, save_to_bytes

CHAIR = make_test_clouds(420)[0]


@pytest.mark.parametrize("offset", [(0, 0, 0), (12, 3, -1)])
@pytest.mark.parametrize(
    "channels", ["", "intensity", "intensity ring", "intensity column5", "intensity column5 column6"]
)
def test_the_width_of_raw_lidar_rows_is_detected(channels, offset):
    rng = np.random.default_rng(0)
    values = {"intensity": rng.random(420), "ring": rng.integers(0, 32, 420)}
    columns = [values.get(name, rng.random(420) / 10) for name in channels.split()]
    data = np.column_stack([CHAIR + offset, *columns]).astype("<f4").tobytes()
    shape = read_bytes(data, "a.pcd.bin")
    np.testing.assert_allclose(shape.vertices, CHAIR + offset, atol=1e-6)
    assert list(shape.channels) == channels.split()
    with pytest.raises(LimitError, match="max_points"):
        read_bytes(data, "a.bin", max_points=419)


@pytest.mark.parametrize(
    ("data", "cause"),
    [
        (CHAIR.tobytes(), "not rows of 3 to 7 float32"),
        (CHAIR.astype("<f4").tobytes()[:-1], "truncated"),
        (np.random.default_rng(0).random(20, dtype=np.float32).tobytes(), "may have 4 or 5"),
    ],
    ids=["float64", "truncated", "ambiguous"],
)
def test_other_binary_files_are_refused(data, cause):
    with pytest.raises(InputError, match=cause):
        read_bytes(data, "a.bin")


def test_e57_scans_are_joined_by_their_poses(tmp_path):
    scan = dict(zip(("cartesianX", "cartesianY", "cartesianZ"), CHAIR.T.copy(), strict=True))
    with pye57.E57(str(tmp_path / "a.e57"), "w") as file:
        for rotation in [1.0, 0, 0, 0], [0, 0, 0, 1.0]:
            file.write_scan_raw(
                scan | {"intensity": CHAIR[:, 2].copy()},
                rotation=np.array(rotation),
                translation=np.array([5.0, 0, 0]),
            )
    data = (tmp_path / "a.e57").read_bytes()
    shape = read_bytes(data, "a.e57")
    np.testing.assert_allclose(shape.vertices - [5, 0, 0], np.vstack([CHAIR, CHAIR * [-1, -1, 1]]), atol=1e-6)
    assert list(shape.channels) == ["intensity"]
    with pytest.raises(LimitError, match="max_points"):
        read_bytes(data, "a.e57", max_points=839)
    with pytest.raises(InputError, match="truncated"):
        read_bytes(data[:-2000], "a.e57")


def make_las(points, scales, wkt):
    scan = laspy.create(point_format=6)
    scan.header.scales, scan.header.offsets = np.array(scales), points.min(axis=0)
    scan.header.vlrs.extend([WktCoordinateSystemVlr(wkt)] if wkt else [])
    scan.x, scan.y, scan.z = points.T
    scan.withheld = np.arange(len(points)) < 10
    return save_to_bytes(scan.write)


@pytest.mark.parametrize("wkt", ['GEOGCS["WGS 84"]', 'COMPD_CS["a",GEOGCS["b"],VERT_CS["c"]]', None])
def test_las_in_degrees_is_refused(wkt):
    with pytest.raises(InputError, match="degrees"):
        read_bytes(make_las(CHAIR * [1e-4, 1e-4, 10] + [8, 47, 0], [1e-7, 1e-7, 1e-3], wkt), "a.las")


def test_withheld_las_points_are_dropped():
    shape = read_bytes(make_las(CHAIR, [1e-4] * 3, 'PROJCS["UTM",GEOGCS["WGS 84"]]'), "a.las")
    np.testing.assert_allclose(shape.vertices, CHAIR[10:], atol=1e-4)
    assert "Dropped 10 of 420" in shape.warnings[0]


@pytest.mark.parametrize(
    ("extension", "distance", "zero_index", "is_dropped"),
    [
        ("ply", 2, 0, True),
        ("xyz", 2, 420, True),
        ("npy", 2, 9, True),
        ("npy", 2, 420, False),
        ("ply", -0.5, 0, False),
    ],
)
def test_invalid_depth_pixels_are_dropped_but_not_padding(extension, distance, zero_index, is_dropped):
    points = CHAIR + np.array([0, 0, distance])
    with_zeros = np.insert(points, [zero_index] * 50, 0, axis=0)
    shape = read_bytes(write_cloud(with_zeros, {}, extension), f"a.{extension}")
    np.testing.assert_array_equal(shape.vertices, points if is_dropped else with_zeros)
    assert ["Dropped 50 of 470" in warning for warning in shape.warnings] == [True] * is_dropped


def format_properties(type_name, names):
    return "".join(f"property {type_name} {name}\n" for name in names)


def test_realsense_colors_on_their_own_lines():
    properties = format_properties("float32", "xyz") + format_properties("uchar", ["red", "green", "blue"])
    text = (
        f"ply\nformat ascii 1.0\nelement vertex 2\n{properties}end_header\n1 2 3 \n7 8 9 \n4 5 6 \n0 1 2 \n"
    )
    shape = read_bytes(text, "a.ply")
    assert (shape.vertices.tolist(), shape.channels["blue"].tolist()) == ([[1, 2, 3], [4, 5, 6]], [9, 2])


def test_compressed_splat_centers():
    chunks = np.float32([[*chunk.min(axis=0), *chunk.max(axis=0)] for chunk in (CHAIR[:256], CHAIR[256:])])
    lower, upper = np.hsplit(chunks[np.arange(420) // 256], 2)
    x, y, z = np.rint((CHAIR - lower) / (upper - lower) * [2047, 1023, 2047]).astype("<u4").T
    bounds = format_properties("float", [f"{bound}_{axis}" for bound in ("min", "max") for axis in "xyz"])
    header = (
        f"ply\nformat binary_little_endian 1.0\nelement chunk 2\n{bounds}"
        "element vertex 420\nproperty uint packed_position\nend_header\n"
    )
    shape = read_bytes(header.encode() + chunks.tobytes() + (x << 21 | y << 11 | z).tobytes(), "a.ply")
    np.testing.assert_allclose(shape.vertices, CHAIR, atol=5e-4)
