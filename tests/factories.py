"""A small labeled data set that the zoo's models recognize."""

import numpy as np
import trimesh

from pointproof.shapes.example import make_example_chair
from pointproof.shapes.sample import sample_surface
from pointproof.shapes.shape import Shape
from pointproof.shapes.write import write_mesh


def make_table_mesh():
    boxes = [([-0.8, -0.5, 0.7], [0.8, 0.5, 0.75])]
    boxes += [([x - 0.04, y - 0.04, 0], [x + 0.04, y + 0.04, 0.7]) for x in (-0.7, 0.7) for y in (-0.4, 0.4)]
    mesh = trimesh.util.concatenate([trimesh.creation.box(bounds=bounds) for bounds in boxes])
    return Shape(np.array(mesh.vertices), np.array(mesh.faces))


def write_test_dataset(directory):
    rng = np.random.default_rng(0)
    for label, shape in {"Chair": make_example_chair(), "table": make_table_mesh()}.items():
        (directory / label).mkdir(parents=True)
        for index in range(6):
            varied = Shape(shape.vertices * rng.uniform(0.9, 1.1, 3), shape.faces)
            (directory / label / f"{label}_{index}.ply").write_bytes(write_mesh(varied))
    (directory / "table" / "torn.off").write_text("OFF\n8 6 0\n0 0 0\n")
    return directory


def make_test_clouds(count=1024):
    """(2, count, 3): a chair and a table."""
    rng = np.random.default_rng(0)
    return np.stack(
        [sample_surface(shape, count, rng).points for shape in (make_example_chair(), make_table_mesh())]
    )
