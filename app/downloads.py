"""Download routes for one sample's clouds and preview, shared by attacks and audits."""

from collections.abc import Callable
from typing import Annotated, Any, Literal

from fastapi import APIRouter, Depends, Response

from pointproof.errors import NotFoundError
from pointproof.planning.plans import Plan
from pointproof.planning.preprocessing import resolve_channel_names
from pointproof.report.meshes import convert_to_clouds
from pointproof.report.pictures import render_sample_preview
from pointproof.shapes.deformed import is_deformed, split_deformed
from pointproof.shapes.mesh_export import MeshFormat, export_mesh
from pointproof.shapes.write import CloudFormat, write_cloud
from pointproof.specs.records import EvaluatedSample

SampleWithPlan = tuple[EvaluatedSample, Plan]
_CloudName = Literal["adversarial", "clean"]


def describe_download(media_type: str) -> dict[str, Any]:
    """Return the route options that document a file response in OpenAPI."""
    return {"response_class": Response, "responses": {200: {"content": {media_type: {}}}}}


def build_attachment_headers(filename: str) -> dict[str, str]:
    return {"Content-Disposition": f'attachment; filename="{filename}"'}


def _export_shape(
    evaluated: EvaluatedSample, plan: Plan, name: _CloudName, format: Literal[CloudFormat, MeshFormat]
) -> bytes:
    if (shape := getattr(evaluated, name)) is None:
        raise NotFoundError(f"this sample has no {name} cloud")
    if shape.frames:
        raise NotFoundError(f"this sample is a sequence: download {name}.npz or {name}.zip")
    up = evaluated.sample.input.up if evaluated.sample.input else None
    if evaluated.adversarial and is_deformed(evaluated.adversarial) and format not in ("npy", "xyz"):
        clean, adversarial = split_deformed(evaluated.adversarial)
        return export_mesh(clean if name == "clean" else adversarial, format, up)
    if format not in ("ply", "npy", "xyz"):
        raise NotFoundError(f"this sample is a cloud: download {name}.ply, or attack with `mesh-deform`")
    cloud = getattr(convert_to_clouds(evaluated, plan), name)
    channels = cloud.channels
    if format != "ply":  # the other formats have unnamed columns, so write only the model's channels
        names = resolve_channel_names(cloud, plan.model_versions[evaluated.sample.source].card)
        channels = {name: channels[name] for name in names}
    return write_cloud(cloud.vertices, channels, format, up)


def add_cloud_routes(router: APIRouter, path: str, load_sample: Callable[..., SampleWithPlan]) -> None:
    def add_cloud_route(cloud_name: _CloudName) -> None:
        options = describe_download("application/octet-stream")

        @router.get(f"{path}/{cloud_name}.{{format}}", name=f"get_{cloud_name}_cloud", **options)
        def get_cloud(
            sample_with_plan: Annotated[SampleWithPlan, Depends(load_sample)],
            format: Literal[CloudFormat, MeshFormat],
        ) -> Response:
            """In the upload's frame and units. The two clouds, or the two meshes, have corresponding rows.

            If the attack returns a mesh, `ply`, `stl`, `obj` and `glb` hold it, and `npy` and `xyz` a sample.
            """
            return Response(
                _export_shape(*sample_with_plan, cloud_name, format),
                headers=build_attachment_headers(f"{cloud_name}.{format}"),
                media_type="application/octet-stream",
            )

    add_cloud_route("adversarial")
    add_cloud_route("clean")

    @router.get(f"{path}/preview.png", **describe_download("image/png"))
    def get_preview(sample_with_plan: Annotated[SampleWithPlan, Depends(load_sample)]) -> Response:
        """The clean and the adversarial cloud or mesh, colored by displacement."""
        evaluated, _ = sample_with_plan
        if evaluated.adversarial is None:
            raise NotFoundError("this sample has no adversarial cloud")
        return Response(render_sample_preview(evaluated), media_type="image/png")
