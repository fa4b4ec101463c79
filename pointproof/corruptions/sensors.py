"""Corruptions that keep what one sensor sees: by ray casting, or for a cloud by hidden-point removal."""

from dataclasses import dataclass

import numpy as np
from numpy.random import Generator

from pointproof.corruptions.clean_cloud import CleanCloud, compute_bounding_cube, replace_points
from pointproof.shapes.sample import interpolate_surface
from pointproof.shapes.shape import Floats
from pointproof.shapes.visibility import RayCaster, compute_direction, find_visible_points
from pointproof.specs.cards import MIN_POINTS

# Distances are in half sides of the shape's bounding cube, and angles in degrees.
_CAMERA_DISTANCE, _CAMERA_ELEVATION_RANGE = 3, (30, 60)
_LIDAR_DISTANCE, _LIDAR_ELEVATION = 5, 22.5
_AZIMUTH_SPREAD = 36
_SCAN_LINE_SPACING = 1
_LIDAR_POINT_COUNT = 768


@dataclass(frozen=True)
class _Scene:
    """`center` (3,) and `half_side` give the shape's bounding cube on the unit sphere."""

    center: Floats
    half_side: float
    caster: RayCaster | None = None


def occlude(clean: CleanCloud, azimuth: float, rng: Generator) -> Floats:
    _, visible = _capture_view(clean, _CAMERA_DISTANCE, azimuth, rng.uniform(*_CAMERA_ELEVATION_RANGE), rng)
    return np.resize(visible, clean.table.shape)


def scan_lidar(clean: CleanCloud, azimuth: float, rng: Generator) -> Floats:
    """Keep the points in the middle half of each band of polar angle, and move them to its center line."""
    sensor, visible = _capture_view(clean, _LIDAR_DISTANCE, azimuth, _LIDAR_ELEVATION, rng)
    x, y, z = (visible[:, :3] - sensor).T
    horizontal = np.hypot(x, y)
    polar, spacing = np.arctan2(horizontal, z), np.radians(_SCAN_LINE_SPACING)
    offsets = (polar - polar.min()) / spacing % 1 - 0.5
    polar, ranges = polar - spacing * offsets, np.hypot(horizontal, z)
    scales = ranges * np.sin(polar) / horizontal
    scanned = replace_points(
        visible, sensor + np.column_stack([x * scales, y * scales, ranges * np.cos(polar)])
    )
    # A shape that is narrower than a band may miss every line.
    is_on_line = np.abs(offsets) < 0.25
    scanned = scanned[is_on_line] if is_on_line.sum() >= MIN_POINTS else scanned
    return scanned[rng.integers(len(scanned), size=max(clean.scale_count(_LIDAR_POINT_COUNT), MIN_POINTS))]


def _capture_view(
    clean: CleanCloud, distance: float, azimuth: float, elevation: float, rng: Generator
) -> tuple[Floats, Floats]:
    """The sensor's position (3,), and a table of at most N visible points in random order."""
    scene, point_count = clean.derive(_build_scene), len(clean.table)
    offset = distance * compute_direction(azimuth + rng.uniform(-_AZIMUTH_SPREAD, _AZIMUTH_SPREAD), elevation)
    sensor = scene.center + scene.half_side * offset
    if scene.caster and clean.shape.faces is not None:
        face_indices, weights = scene.caster.sample_hits(offset, point_count, rng)
        if len(face_indices) >= MIN_POINTS:
            return sensor, clean.build_table(
                interpolate_surface(clean.shape, clean.shape.faces[face_indices], weights)
            )
    indices = find_visible_points(clean.dense_table[:, :3], sensor)
    return sensor, clean.dense_table[rng.permutation(indices)[:point_count]]


def _build_scene(clean: CleanCloud) -> _Scene:
    if clean.shape.faces is None:
        return _Scene(*compute_bounding_cube(clean.dense_table[:, :3]))
    # A vertex that no face uses must not move the sensor.
    used_indices, faces = np.unique(clean.shape.faces, return_inverse=True)
    vertices = clean.transform.to_unit_sphere(clean.shape.vertices[used_indices])
    center, half_side = compute_bounding_cube(vertices)
    return _Scene(center, half_side, RayCaster((vertices - center) / half_side, faces.reshape(-1, 3)))
