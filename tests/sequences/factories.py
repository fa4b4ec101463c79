"""Small sequences, and models whose decision boundaries are known."""

import numpy as np
import torch
import trimesh

import pointproof
from pointproof.shapes.shape import Shape

CLASSES = ["low", "high"]


def make_mesh_sequence(frame_count=5, height=0.0, subdivisions=1):
    """A sphere that stretches along x and rotates about z, with its center at `height`."""
    sphere = trimesh.creation.icosphere(subdivisions)
    faces, frames = np.array(sphere.faces), []
    for time in np.linspace(0, 1, frame_count):
        rotation = trimesh.transformations.rotation_matrix(0.3 * time, [0, 0, 1])[:3, :3]
        frames.append(Shape((sphere.vertices * [1 + time / 2, 1, 1]) @ rotation.T + [0, 0, height], faces))
    return frames[0].with_frames(frames)


def make_cloud_sequence(heights, point_count=64):
    """(T, N, 3): one cloud of radius 1, whose mean z in each frame is given by `heights`."""
    points = np.random.default_rng(0).normal(size=(point_count, 3))
    points -= points.mean(0)
    points /= np.linalg.norm(points, axis=1).max()
    return torch.from_numpy(np.stack([points + np.array([0, 0, height]) for height in heights]))


def classify_height(clouds):
    """`high` if the mean z is positive."""
    height = 10 * clouds[..., 2].mean(1)
    return torch.stack([-height, height], 1)


def load_height_model(**card):
    fields = {"classes": CLASSES, "normalization": "none", "layout": "channels-last", "points": 64}
    return pointproof.load_model(classify_height, **fields | {"point_range": (4, 10_000)} | card)


def stack_frames(sequence):
    return np.stack([frame.vertices for frame in sequence.frames])
