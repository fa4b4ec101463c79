"""What a sensor at one position sees of a mesh or a cloud."""

import numpy as np
from scipy.spatial import ConvexHull, QhullError

from pointproof.shapes.shape import Floats, Indices

# Too large a sphere lets points show through the gaps of a sparse cloud, and too small a one hides concave
# parts. These agree best with ray casting on ModelNet10's training meshes, from 256 to 4,096 points.
_FLIP_RADIUS_FACTOR, _FLIP_RADIUS_EXPONENT = 0.05, 0.75
_MAX_RAYS_PER_HIT = 64


def compute_direction(azimuth_degrees: float | Floats, elevation_degrees: float | Floats) -> Floats:
    """Unit vectors (..., 3) with z up. The azimuth is counted from +y toward −x."""
    azimuth, elevation = np.radians(azimuth_degrees), np.radians(elevation_degrees)
    horizontal = np.cos(elevation)
    return np.stack([-np.sin(azimuth) * horizontal, np.cos(azimuth) * horizontal, np.sin(elevation)], -1)


def find_visible_points(points: Floats, sensor: Floats) -> Indices:
    """The ascending indices of the points (N, 3) that are visible from `sensor` (3,), outside the cloud.

    This is hidden-point removal (Katz et al., SIGGRAPH 2007): after each point is reflected in a large sphere
    around the sensor, the visible ones lie on the convex hull.
    """
    offsets = points - sensor
    distances = np.linalg.norm(offsets, axis=1, keepdims=True)
    center = points.mean(0)
    relative_distance = np.linalg.norm(sensor - center) / (np.linalg.norm(points - center, axis=1).max() or 1)
    factor = max(_FLIP_RADIUS_FACTOR * relative_distance * len(points) ** _FLIP_RADIUS_EXPONENT, 1)
    flipped = offsets * (2 * factor * distances.max() / distances - 1)
    try:
        hull = ConvexHull(np.vstack([flipped, np.zeros(3)]))
    except QhullError:  # The points and the sensor are coplanar, so no surface hides any point.
        return np.arange(len(points))
    return np.flatnonzero(np.bincount(hull.simplices.ravel(), minlength=len(points))[: len(points)])


class RayCaster:
    """Casts rays at a mesh with Embree. It works in float32, so `vertices` (V, 3) must be near the origin."""

    def __init__(self, vertices: Floats, faces: Indices) -> None:
        from embreex.mesh_construction import TriangleMesh
        from embreex.rtcore_scene import EmbreeScene

        self._vertices, self._scene = vertices, EmbreeScene()
        TriangleMesh(self._scene, vertices.astype(np.float32), faces.astype(np.int32))

    def sample_hits(self, sensor: Floats, hit_count: int, rng: np.random.Generator) -> tuple[Indices, Floats]:
        """First hits of rays that are uniform on the image plane of a pinhole camera facing the origin.

        Returns their face indices (M,) and barycentric weights (M, 3). M is `hit_count`, or less if the mesh
        covers almost none of its bounding rectangle in the image.
        """
        forward = -sensor / np.linalg.norm(sensor)
        right = np.array([forward[1], -forward[0], 0]) / np.hypot(*forward[:2])
        axes = np.stack([right, np.cross(right, forward), forward])
        in_camera = axes @ (self._vertices - sensor).T
        image = in_camera[:2] / in_camera[2]
        low, high = image.min(1), image.max(1)
        hits, ray_count, next_count = np.empty((0, 3)), 0, hit_count
        while len(hits) < hit_count and next_count > 0:
            directions = (low + (high - low) * rng.random((next_count, 2))) @ axes[:2] + forward
            origins = np.tile(sensor.astype(np.float32), (next_count, 1))
            output = self._scene.run(origins, directions.astype(np.float32), output=True)
            table = np.column_stack([output["primID"], output["u"], output["v"]])
            hits, ray_count = np.vstack([hits, table[output["geomID"] >= 0]]), ray_count + next_count
            rays_needed = 1.1 * (hit_count - len(hits) + 8) * ray_count / max(len(hits), 1)
            next_count = int(min(rays_needed, _MAX_RAYS_PER_HIT * hit_count - ray_count))
        face_indices, u, v = hits[:hit_count].T
        return face_indices.astype(np.int64), np.column_stack([1 - u - v, u, v])
