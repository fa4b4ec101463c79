"""E57 laser scans, through pye57."""

import tempfile
from pathlib import Path

from pointproof.shapes.assemble import build_cloud_from_columns
from pointproof.shapes.formats.optional import import_optional
from pointproof.shapes.limits import Limits
from pointproof.shapes.scene import SceneNode
from pointproof.shapes.shape import Shape

_COLUMN_NAMES = {
    **{"cartesianX": "x", "cartesianY": "y", "cartesianZ": "z", "intensity": "intensity"},
    **{"colorRed": "red", "colorGreen": "green", "colorBlue": "blue"},
}


def read_e57(data: bytes, limits: Limits) -> Shape:
    """The valid points of all scans, each transformed by its pose."""
    pye57 = import_optional("pye57", "E57")
    with tempfile.TemporaryDirectory(prefix="pointproof-") as directory:
        path = Path(directory) / "scan.e57"  # libE57Format reads only from a path
        path.write_bytes(data)
        with pye57.E57(str(path)) as file:
            point_counts = [file.get_header(index).point_count for index in range(file.scan_count)]
            limits.check(max_points=sum(point_counts))
            scans = (
                file.read_scan(index, intensity=True, colors=True, ignore_missing_fields=True)
                for index, point_count in enumerate(point_counts)
                if point_count
            )
            clouds = [
                build_cloud_from_columns(
                    (name, scan[key]) for key, name in _COLUMN_NAMES.items() if key in scan
                )
                for scan in scans
            ]
    return SceneNode(clouds).flatten(limits)
