"""A sample for the 3D viewer: its two clouds and their source mesh, in one frame."""

from collections.abc import Callable
from typing import Annotated, Any

import numpy as np
from fastapi import APIRouter, Depends
from numpy.typing import NDArray
from pydantic import BaseModel

from pointproof.errors import NotFoundError
from pointproof.planning.plans import Plan
from pointproof.planning.preprocessing import UnitSphereTransform
from pointproof.report.meshes import decimate_deformed, sample_scored_points
from pointproof.shapes.decimation import decimate_mesh
from pointproof.shapes.deformed import is_deformed
from pointproof.shapes.shape import Floats, Indices
from pointproof.specs.records import EvaluatedSample
from pointproof.specs.results import Result, Sample
from pointproof.store import records

from ..dependencies import JobId, ServiceDep
from ..downloads import SampleWithPlan
from .audits import load_audit_sample
from .cells import CORRUPTED_SAMPLE_PATH, load_corrupted_sample
from .single_shape import load_attack_sample

router = APIRouter()

_MAX_TRIANGLES = 100_000


class SceneMesh(BaseModel):
    vertices: list[float]
    faces: list[int]
    simplified: bool


class DeformedSceneMesh(BaseModel):
    """It has the `faces` of the scene's `mesh`."""

    vertices: list[float]
    shifts: list[float]
    """Each vertex's displacement."""


class Scene(Result):
    """Coordinates are flat lists of x, y and z, with z up and the clean cloud on the unit sphere."""

    sample: Sample
    clean: list[float]
    adversarial: list[float]
    shifts: list[float] | None
    """Each point's displacement. Null if the clouds have no corresponding rows."""
    mesh: SceneMesh | None
    """Null if the upload was a cloud, unless the attack returned a mesh."""
    adversarial_mesh: DeformedSceneMesh | None = None
    """If the attack returned a mesh. The two clouds are then a sample of it, before and after it moved."""


def _add_scene_route(tag: str, path: str, load_sample: Callable[..., SampleWithPlan]) -> None:
    @router.get(f"/{tag}{path}/scene", tags=[tag])
    def get_scene(
        service: ServiceDep, job_id: JobId, sample_with_plan: Annotated[SampleWithPlan, Depends(load_sample)]
    ) -> Scene:
        """Both clouds and the uploaded mesh, rounded for rendering. A large mesh is decimated."""
        evaluated, plan = sample_with_plan
        sample = evaluated.sample
        if not (evaluated.clean and evaluated.adversarial and sample.input):
            raise NotFoundError("this sample has no adversarial cloud")
        transform = UnitSphereTransform.fit(evaluated.clean.vertices, sample.input.up)
        if is_deformed(evaluated.adversarial):
            return _build_deformed_scene(evaluated, plan, transform)
        clean, adversarial = (
            transform.to_unit_sphere(cloud.vertices) for cloud in (evaluated.clean, evaluated.adversarial)
        )
        mesh = None
        if sample.input.kind == "mesh":
            with service.database.read() as session:
                inputs = records.load_inputs(session, job_id, [sample.position])
            if inputs and (faces := inputs[0].shape.faces) is not None:
                mesh = build_scene_mesh(transform.to_unit_sphere(inputs[0].shape.vertices), faces)
        has_correspondence = clean.shape == adversarial.shape and not sample.is_resampled
        return Scene(
            sample=sample,
            clean=_flatten_points(clean),
            adversarial=_flatten_points(adversarial),
            shifts=np.linalg.norm(adversarial - clean, axis=1).tolist() if has_correspondence else None,
            mesh=mesh,
        )


def _build_deformed_scene(evaluated: EvaluatedSample, plan: Plan, transform: UnitSphereTransform) -> Scene:
    mesh = evaluated.adversarial
    assert mesh is not None
    assert mesh.faces is not None
    clean, adversarial = (transform.to_unit_sphere(c.vertices) for c in sample_scored_points(evaluated, plan))
    before, after, faces = decimate_deformed(mesh, transform, _MAX_TRIANGLES)
    return Scene(
        sample=evaluated.sample,
        clean=_flatten_points(clean),
        adversarial=_flatten_points(adversarial),
        shifts=np.linalg.norm(adversarial - clean, axis=1).tolist(),
        mesh=SceneMesh(
            vertices=_flatten_points(before),
            faces=faces.ravel().tolist(),
            simplified=len(faces) < len(mesh.faces),
        ),
        adversarial_mesh=DeformedSceneMesh(
            vertices=_flatten_points(after), shifts=_flatten_points(np.linalg.norm(after - before, axis=1))
        ),
    )


def build_scene_mesh(vertices: Floats, faces: Indices) -> SceneMesh:
    """Decimate a mesh on the unit sphere to at most _MAX_TRIANGLES, for interactive rendering."""
    decimated_vertices, decimated_faces = decimate_mesh(vertices, faces, _MAX_TRIANGLES)
    return SceneMesh(
        vertices=_flatten_points(decimated_vertices),
        faces=decimated_faces.ravel().tolist(),
        simplified=len(decimated_faces) < len(faces),
    )


def _flatten_points(points: NDArray[Any]) -> list[float]:
    return list(points.round(5).ravel().tolist())


_add_scene_route("attacks", "/{job_id}", load_attack_sample)
_add_scene_route("audits", "/{job_id}/samples/{position}/{run}", load_audit_sample)
_add_scene_route("audits", CORRUPTED_SAMPLE_PATH, load_corrupted_sample)
