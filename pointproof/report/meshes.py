"""An adversarial mesh as a file, as the cloud that was scored, and as a pair of meshes to draw."""

import re
import zipfile
from collections.abc import Iterable
from dataclasses import replace
from typing import IO

import numpy as np

from pointproof.planning.plans import Plan
from pointproof.planning.preprocessing import UnitSphereTransform, derive_seed, sample_model_input
from pointproof.shapes.decimation import decimate_mesh
from pointproof.shapes.deformed import is_deformed, split_deformed
from pointproof.shapes.mesh_export import export_mesh
from pointproof.shapes.shape import Floats, Indices, Shape
from pointproof.specs.records import EvaluatedSample


def sample_scored_points(evaluated: EvaluatedSample, plan: Plan) -> tuple[Shape, Shape]:
    """The points that a prediction job would sample from the deformed mesh, before and after they moved."""
    assert evaluated.adversarial is not None
    card = plan.model_versions[evaluated.sample.source].card
    cloud, _ = sample_model_input(evaluated.adversarial, card, derive_seed(plan.seed, "sample", ""))
    return split_deformed(cloud)


def convert_to_clouds(evaluated: EvaluatedSample, plan: Plan) -> EvaluatedSample:
    """Replace an adversarial mesh with its first scored sample."""
    if not is_deformed(evaluated.adversarial):
        return evaluated
    return replace(evaluated, adversarial=sample_scored_points(evaluated, plan)[1])


def decimate_deformed(
    deformed: Shape, transform: UnitSphereTransform, max_faces: int
) -> tuple[Floats, Floats, Indices]:
    """The clean and the deformed vertices (V, 3) on the unit sphere, and at most `max_faces` shared faces."""
    assert deformed.faces is not None
    table = np.hstack([transform.to_unit_sphere(mesh.vertices) for mesh in split_deformed(deformed)])
    table, faces = decimate_mesh(table, deformed.faces, max_faces)
    return table[:, :3], table[:, 3:], faces


def write_meshes(file: IO[bytes], samples: Iterable[EvaluatedSample]) -> None:
    """Write every adversarial mesh to a zip, as `run-{run}/{position}-{name}.ply`, one at a time."""
    with zipfile.ZipFile(file, "w") as archive:
        for evaluated in samples:
            sample, mesh = evaluated.sample, evaluated.adversarial
            if mesh and is_deformed(mesh) and sample.input:
                name = re.sub(r"[^\w-]+", "_", sample.name)[-60:]
                data = export_mesh(split_deformed(mesh)[1], "ply", sample.input.up)
                archive.writestr(f"run-{sample.run}/{sample.position}-{name}.ply", data)
