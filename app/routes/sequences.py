"""A sample that is a sequence: its downloads, and its frames for the 3D viewer."""

from collections.abc import Callable
from typing import Annotated, Literal, get_args

import numpy as np
from fastapi import APIRouter, Depends, Query, Response

from pointproof.errors import NotFoundError
from pointproof.planning.preprocessing import UnitSphereTransform
from pointproof.planning.sequence_sampling import select_frames
from pointproof.shapes.shape import Shape
from pointproof.shapes.write_sequence import SequenceFormat, write_sequence
from pointproof.specs.records import EvaluatedSample
from pointproof.specs.results import Result
from pointproof.store import records

from ..dependencies import JobId, ServiceDep
from ..downloads import SampleWithPlan, build_attachment_headers, describe_download
from .audits import load_audit_sample
from .cells import CORRUPTED_SAMPLE_PATH, load_corrupted_sample
from .scenes import SceneMesh, build_scene_mesh
from .single_shape import load_attack_sample

router = APIRouter()

_MAX_PAGE_POINTS = 2**20

_CloudName = Literal["adversarial", "clean"]


class SceneFrame(Result):
    """Coordinates are flat lists of x, y and z, as in the scene, which shows the middle frame."""

    clean: list[float]
    adversarial: list[float]
    mesh: SceneMesh | None
    """Null if the upload was a cloud. Its `faces` are empty where they equal those of the previous item."""


class SceneFramePage(Result):
    items: list[SceneFrame]
    next_start: int | None
    """The `start` of the next page, or null after the last frame."""


def _get_sequence(evaluated: EvaluatedSample, cloud_name: _CloudName) -> Shape:
    cloud: Shape | None = getattr(evaluated, cloud_name)
    if cloud is None or not cloud.frames:
        raise NotFoundError(f"this sample has no {cloud_name} sequence")
    return cloud


def _add_sequence_routes(tag: str, path: str, load_sample: Callable[..., SampleWithPlan]) -> None:
    def add_download_route(cloud_name: _CloudName, format: SequenceFormat) -> None:
        filename, options = f"{cloud_name}.{format}", describe_download("application/zip")

        @router.get(f"/{tag}{path}/{filename}", name=f"get_{cloud_name}_{format}", tags=[tag], **options)
        def get_sequence(sample_with_plan: Annotated[SampleWithPlan, Depends(load_sample)]) -> Response:
            """A sequence in the upload's frame and units: an NPZ of `frames` (T, N, 3), or a zip of PLY."""
            evaluated, _ = sample_with_plan
            up = evaluated.sample.input.up if evaluated.sample.input else None
            return Response(
                write_sequence(_get_sequence(evaluated, cloud_name), format, up),
                headers=build_attachment_headers(filename),
                media_type="application/zip",
            )

    for cloud_name in get_args(_CloudName):
        for format in get_args(SequenceFormat):
            add_download_route(cloud_name, format)

    @router.get(f"/{tag}{path}/scene/frames", tags=[tag])
    def get_scene_frames(
        service: ServiceDep,
        job_id: JobId,
        sample_with_plan: Annotated[SampleWithPlan, Depends(load_sample)],
        start: Annotated[int, Query(ge=0, description="The index of the first frame.")] = 0,
    ) -> SceneFramePage:
        """The frames of a sequence from `start` on, up to about a million points and vertices a page."""
        evaluated, plan = sample_with_plan
        clean, adversarial = _get_sequence(evaluated, "clean"), _get_sequence(evaluated, "adversarial")
        sample = evaluated.sample
        assert sample.input is not None
        with service.database.read() as session:
            inputs = (
                records.load_inputs(session, job_id, [sample.position]) if sample.input.kind == "mesh" else []
            )
        card = plan.model_versions[sample.source].card
        surfaces = select_frames(inputs[0].shape, card) if inputs else clean.frames
        # One transform for all frames, so that the viewer shows their motion.
        normalize = UnitSphereTransform.fit(clean.vertices, sample.input.up).to_unit_sphere
        items, point_count, previous_faces = list[SceneFrame](), 0, None
        for index in range(start, len(clean.frames)):
            if point_count >= _MAX_PAGE_POINTS:
                return SceneFramePage(items=items, next_start=index)
            surface, mesh = surfaces[index], None
            if surface.faces is not None:
                mesh = build_scene_mesh(normalize(surface.vertices), surface.faces)
                previous_faces, mesh.faces = mesh.faces, [] if mesh.faces == previous_faces else mesh.faces
                point_count += (len(mesh.vertices) + len(mesh.faces)) // 3
            clouds = [normalize(sequence.frames[index].vertices) for sequence in (clean, adversarial)]
            point_count += sum(map(len, clouds))
            clean_points, adversarial_points = (np.round(cloud, 5).ravel().tolist() for cloud in clouds)
            items.append(SceneFrame(clean=clean_points, adversarial=adversarial_points, mesh=mesh))
        return SceneFramePage(items=items, next_start=None)


_add_sequence_routes("attacks", "/{job_id}", load_attack_sample)
_add_sequence_routes("audits", "/{job_id}/samples/{position}/{run}", load_audit_sample)
_add_sequence_routes("audits", CORRUPTED_SAMPLE_PATH, load_corrupted_sample)
