"""Make a data set of facial expressions, the domain of the ε-Mesh paper.

    python examples/faces.py synthesize ICT-FaceKit/FaceXModel faces
    python examples/faces.py sequences ICT-FaceKit/FaceXModel clips
    python examples/faces.py crop coma-by-expression faces

`synthesize` draws SYNTHETIC faces from the ICT-FaceKit model (Li et al., CVPR 2020; MIT). No person was
scanned for them, and their labels are the recipes below. `sequences` animates such faces from neutral to
the peak of their expression. `crop` prepares real full-head meshes.
In each case the faces are y up and look along +z. Then:

    pointproof train pointnet-faces --data faces -o my-faces
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Annotated, Self

import numpy as np
import typer
from scipy import sparse
from scipy.sparse.csgraph import dijkstra

from pointproof.shapes.read import READERS, get_extension, read_shape
from pointproof.shapes.shape import Shape
from pointproof.shapes.write import write_mesh
from pointproof.shapes.write_sequence import write_sequence

FACE_VERTEX_COUNT = 6706  # the kit lists the face first, then the ears, the neck and the rest

# The kit's blend shapes in each expression. A name stands for both its left and its right shape.
EXPRESSIONS = {
    "neutral": {},
    "anger": {"browDown": 1.0, "eyeSquint": 0.6, "mouthPress": 0.7, "mouthShrugLower": 0.4},
    "disgust": {"noseSneer": 1.0, "mouthUpperUp": 0.8, "browDown": 0.4, "cheekSquint": 0.4},
    "fear": {"browInnerUp": 0.9, "eyeWide": 0.9, "mouthStretch": 0.9, "jawOpen": 0.2},
    "happiness": {"mouthSmile": 1.0, "cheekSquint": 0.6, "mouthDimple": 0.3},
    "sadness": {"mouthFrown": 1.0, "browInnerUp": 0.8, "mouthShrugLower": 0.6, "eyeBlink": 0.25},
    "surprise": {"jawOpen": 0.7, "browInnerUp": 0.8, "browOuterUp": 1.0, "eyeWide": 0.8},
}
PEAK_EXPRESSIONS = [expression for expression, recipe in EXPRESSIONS.items() if recipe]

app = typer.Typer(help=__doc__, add_completion=False)


@dataclass(frozen=True)
class FaceKit:
    """neutral (V, 3) and faces (F, 3), with offsets from it: identities (I, V, 3) and (V, 3) by name."""

    neutral: np.ndarray
    faces: np.ndarray
    identities: np.ndarray
    blend_shapes: dict[str, np.ndarray]

    def sample_face(self, expression: str, rng: np.random.Generator) -> Shape:
        """Sample an identity, with `expression` at 50% to 100% and each weight varied by ±15%."""
        return Shape(self._sample_vertices(expression, rng)[1], self.faces)

    def sample_sequence(self, expression: str, frame_count: int, rng: np.random.Generator) -> Shape:
        """Move a face of `sample_face` from neutral to its expression, slowing down toward the peak."""
        neutral, peak = self._sample_vertices(expression, rng)
        intensities = 1 - np.linspace(1, 0, frame_count) ** 3
        frames = [Shape(neutral + intensity * (peak - neutral), self.faces) for intensity in intensities]
        return frames[0].with_frames(frames)

    def _sample_vertices(self, expression: str, rng: np.random.Generator) -> tuple[np.ndarray, np.ndarray]:
        """The vertices (V, 3) of one identity, when neutral and with `expression`."""
        neutral = self.neutral + np.tensordot(rng.standard_normal(len(self.identities)), self.identities, 1)
        vertices, intensity = neutral, rng.uniform(0.5, 1)
        for name, offset in sorted(self.blend_shapes.items()):
            weight = EXPRESSIONS[expression].get(name.partition("_")[0], 0)
            vertices = vertices + min(weight * intensity * rng.uniform(0.85, 1.15), 1) * offset
        return neutral, vertices

    def decimate(self, triangle_count: int) -> Self:
        """Reduce to about `triangle_count`, merging each vertex into the nearest of a random subset."""
        starts, ends = self.faces.ravel(), np.roll(self.faces, 1, 1).ravel()
        lengths = np.linalg.norm(self.neutral[starts] - self.neutral[ends], axis=1)
        kept = np.random.default_rng(0).permutation(len(self.neutral))[: round(triangle_count / 1.93)]
        edges = sparse.csr_matrix((lengths, (starts, ends)))
        nearest = dijkstra(edges, directed=False, indices=kept, return_predecessors=True, min_only=True)[2]
        faces = nearest[self.faces]
        return replace(self, faces=faces[(faces != np.roll(faces, 1, 1)).all(1)])


def read_mesh(path: Path) -> Shape:
    with path.open("rb") as file:
        return read_shape(file, path.name)


def read_kit(path: Path) -> FaceKit:
    """From the kit's `FaceXModel` directory, or from the same arrays packed as NPZ."""
    used_names = {name for recipe in EXPRESSIONS.values() for name in recipe}
    if path.is_dir():
        mesh = read_mesh(path / "generic_neutral_mesh.obj")
        neutral, faces = mesh.vertices, mesh.faces
        identities = [
            read_mesh(mesh_path).vertices - neutral for mesh_path in sorted(path.glob("identity*.obj"))[:50]
        ]
        files = [
            mesh_path for mesh_path in path.glob("*.obj") if mesh_path.stem.partition("_")[0] in used_names
        ]
        blend_shapes = {mesh_path.stem: read_mesh(mesh_path).vertices - neutral for mesh_path in files}
    else:
        packed = np.load(path)
        neutral, faces, identities = packed["neutral"], packed["faces"], packed["identity"]
        blend_shapes = dict(zip(packed["expression_names"], packed["expression"], strict=True))

    def select_face_vertices(vertices: np.ndarray) -> np.ndarray:
        return np.asarray(vertices, float)[..., :FACE_VERTEX_COUNT, :]

    shapes = {
        name: select_face_vertices(offset)
        for name, offset in blend_shapes.items()
        if name.partition("_")[0] in used_names
    }
    return FaceKit(
        select_face_vertices(neutral),
        faces[faces.max(1) < FACE_VERTEX_COUNT],
        select_face_vertices(identities),
        shapes,
    )


def iterate_sequences(kit: FaceKit, count: int, frame_count: int, seed: int) -> Iterator[tuple[str, Shape]]:
    """Yield `count` sequences of each expression but neutral, with their labels."""
    rng = np.random.default_rng([seed, 2])  # streams 0 and 1 are the training and test faces
    for expression in PEAK_EXPRESSIONS * count:
        yield expression, kit.sample_sequence(expression, frame_count, rng)


def crop_front_half(head: Shape) -> Shape:
    """The paper's crop: the triangles whose centroids lie in front of the mean centroid."""
    depth = head.vertices[head.faces].mean(1)[:, 2]
    return replace(head, faces=head.faces[depth > depth.mean()])


def save_mesh(shape: Shape, path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(write_mesh(shape))


@app.command()
def synthesize(
    kit: Path, output: Path, train: int = 200, test: int = 40, seed: int = 0, triangles: int | None = None
) -> None:
    """Write --train and --test faces of each expression. No identity is in two splits.

    A face has 13,120 triangles, unless --triangles asks for fewer. CoMA's have about 4,000.
    """
    model = read_kit(kit).decimate(triangles) if triangles else read_kit(kit)
    for stream, (split, face_count) in enumerate({"train": train, "test": test}.items()):
        rng = np.random.default_rng([seed, stream])
        for index in range(face_count):
            for expression in EXPRESSIONS:
                save_mesh(
                    model.sample_face(expression, rng),
                    output / split / expression / f"{expression}_{index:04}.ply",
                )
    print(f"Wrote {(train + test) * len(EXPRESSIONS)} synthetic faces to {output}")


@app.command("sequences")
def synthesize_sequences(
    kit: Path,
    output: Path,
    count: Annotated[int, typer.Option(min=1)] = 5,
    frames: Annotated[int, typer.Option(min=2)] = 30,
    seed: int = 0,
    triangles: int | None = None,
) -> None:
    """Write --count neutral-to-peak sequences of each expression as NPZ, with identities of their own."""
    model = read_kit(kit).decimate(triangles) if triangles else read_kit(kit)
    for index, (expression, sequence) in enumerate(iterate_sequences(model, count, frames, seed)):
        path = output / expression / f"{expression}_{index // len(PEAK_EXPRESSIONS):04}.npz"
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_bytes(write_sequence(sequence, "npz"))
    print(f"Wrote {count * len(PEAK_EXPRESSIONS)} synthetic sequences to {output}")


@app.command()
def crop(heads: Path, output: Path) -> None:
    """Crop every head in a directory of class directories, such as CoMA's or FaceWarehouse's."""
    if output.resolve() == heads.resolve():
        raise typer.BadParameter("OUTPUT must differ from HEADS, which would be overwritten")
    paths = [path for path in sorted(heads.rglob("[!.]*")) if get_extension(path.name) in READERS]
    meshes = ((path, shape) for path in paths if (shape := read_mesh(path)).kind == "mesh")
    for path, head in meshes:
        save_mesh(crop_front_half(head), output / path.relative_to(heads).with_suffix(".ply"))
    print(f"Wrote the faces to {output}")


if __name__ == "__main__":
    app()
