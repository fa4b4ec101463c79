"""Scene graphs, flattened to one shape."""

from collections.abc import Iterable, Iterator

import numpy as np

from pointproof.errors import InputError
from pointproof.shapes.limits import Limits
from pointproof.shapes.shape import COLOR_CHANNELS, Floats, Shape

_IDENTITY = np.eye(4)


class SceneNode:
    """Shapes and other nodes under one (4, 4) transform. A node may have several parents.

    Each node totals its instances when it is built, so that a small file that repeats a mesh
    exponentially often is refused without a traversal.
    """

    def __init__(self, children: Iterable["SceneNode | Shape"], matrix: Floats = _IDENTITY) -> None:
        self.children, self.matrix = list(children), matrix
        self.point_count, self.triangle_count, self.node_count = 0, 0, 1
        for child in self.children:
            if isinstance(child, Shape):
                self.point_count += len(child.vertices)
                self.triangle_count += 0 if child.faces is None else len(child.faces)
                self.node_count += 1
            else:
                self.point_count += child.point_count
                self.triangle_count += child.triangle_count
                self.node_count += child.node_count

    def flatten(self, limits: Limits) -> Shape:
        """Transform and concatenate the meshes or, if there are none, the clouds."""
        limits.check(
            max_points=self.point_count,
            max_triangles=self.triangle_count,
            max_dataset_entries=self.node_count,
        )
        instances = [
            (shape, matrix)
            for shape, matrix in self._iterate_instances(_IDENTITY)
            if shape.faces is not None or not self.triangle_count
        ]
        if not instances:
            raise InputError("The scene has no triangles and no points. Export it with its geometry.")
        vertices, faces, offset = [], [], 0
        for shape, matrix in instances:
            vertices.append(shape.vertices @ matrix[:3, :3].T + matrix[:3, 3])
            if shape.faces is not None:
                is_mirrored = np.linalg.det(matrix[:3, :3]) < 0
                faces.append((shape.faces[:, ::-1] if is_mirrored else shape.faces) + offset)
            offset += len(shape.vertices)
        shapes = [shape for shape, _ in instances]
        names = dict.fromkeys(name for shape in shapes for name in shape.channels)
        channels = {name: np.concatenate([_get_channel(shape, name) for shape in shapes]) for name in names}
        return Shape(np.concatenate(vertices), np.concatenate(faces) if faces else None, channels)

    def _iterate_instances(self, parent_matrix: Floats) -> Iterator[tuple[Shape, Floats]]:
        matrix = parent_matrix @ self.matrix
        for child in self.children:
            if isinstance(child, Shape):
                yield child, matrix
            else:
                yield from child._iterate_instances(matrix)


def _get_channel(shape: Shape, name: str) -> Floats:
    """A part without colors is white, and one without another channel has NaN."""
    if name in shape.channels:
        return shape.channels[name]
    return np.full(len(shape.vertices), 255.0 if name in COLOR_CHANNELS else np.nan)
