"""The model card: the metadata of a model that its weights do not contain."""

from typing import Annotated, Any, Literal, Self, cast, get_args

from pydantic import Field, model_validator

from pointproof.shapes.shape import NORMAL_CHANNELS
from pointproof.specs.architectures import Architecture
from pointproof.specs.axes import Up
from pointproof.specs.base import Name, Spec, Text

MIN_POINTS, MAX_POINTS = 4, 100_000
ANY_POINT_COUNT = (MIN_POINTS, MAX_POINTS)
"""The `point_range` of a card that states no point count. Probing narrows it to what the network accepts."""
TRAINED_DEFAULTS = {"up": "z", "point_range": None}
"""The defaults for a model that Pointproof trained: z-up clouds of exactly `points` points."""

PointCount = Annotated[int, Field(ge=MIN_POINTS, le=MAX_POINTS)]
Kind = Literal["classifier", "autoencoder", "pu-net", "onet", "convonet"]


class Card(Spec):
    name: Name
    architecture: Architecture
    """The kind of network. It is detected for a checkpoint, a module or an ONNX file."""
    classes: tuple[Text, ...] = Field((), max_length=10_000)
    """Class names, in the order of the network's outputs."""
    sampling: Literal["surface", "barycenters"] = "surface"
    """How a mesh becomes a cloud: uniformly by area, or a point at the center of each triangle."""
    points: PointCount = 1024
    """How many points are sampled from a mesh, or from a cloud that has too many."""
    point_range: tuple[PointCount, PointCount] | None = None
    """The smallest and largest clouds that are passed unchanged. By default only `points` if that is stated,
    and otherwise every count that the network accepts."""
    up: Up | None = None
    """The axes that the network was trained in: `z`, `y`, or a signed order such as `x,z,-y`. By default
    the network receives each file's own axes."""
    file_up: Up = Field(
        "z", description="The axes assumed for a file, if neither the job nor its format states them."
    )
    normalization: Literal["unit-sphere", "centered", "none"] = "unit-sphere"
    """The preprocessing that is applied to a cloud before the network."""
    channels: tuple[Name, ...] = Field((), max_length=64)
    """What the network takes after x, y and z, such as `intensity`, or `nx`, `ny`, `nz`."""
    aggregation: Literal["mean-logits", "vote"] = "mean-logits"
    """How the outputs for the frames of a sequence are combined, by a network that takes one frame."""
    frames: int | None = Field(None, ge=2, le=1000)
    """T, for a module or an ONNX graph that takes whole sequences as (B, T, N, C)."""
    layout: Literal["channels-last", "channels-first"] = "channels-last"
    """Whether a module or an ONNX graph takes (B, N, C) or (B, C, N). It is detected."""
    output: Literal["logits", "log-probabilities", "probabilities", "labels"] = "logits"
    """What a module or an ONNX graph returns. Probabilities and labels (class indices) are detected."""
    random: bool = False
    """Whether the network is stochastic, and so scored on seeds that no attack used. It is detected."""
    description: Text = ""
    data: Text = ""
    """What it was trained on."""
    terms: Text = ""
    """The terms of use of the weights and their data."""
    recipe: Text = ""
    """How it was trained."""
    accuracy: float | None = Field(None, ge=0, le=1)
    """The fraction of test shapes that it classifies correctly."""
    measured: Text = ""
    """What was measured, and on which shapes."""

    @property
    def kind(self) -> Kind:
        name = self.architecture.name
        return cast(Kind, name) if name in get_args(Kind) else "classifier"

    @property
    def point_count_range(self) -> tuple[int, int]:
        """The range of point counts that are passed unchanged."""
        return self.point_range or (self.points, self.points)

    @property
    def vector_columns(self) -> list[list[int]]:
        """The columns of the network's input that rotate with the shape: positions, and any normals."""
        if not set(NORMAL_CHANNELS) <= set(self.channels):
            return [[0, 1, 2]]
        return [[0, 1, 2], [3 + self.channels.index(name) for name in NORMAL_CHANNELS]]

    @property
    def is_built_in(self) -> bool:
        return self.architecture.name not in ("onnx", "plugin")

    @model_validator(mode="before")
    @classmethod
    def _set_default_point_range(cls, fields: Any) -> Any:
        if isinstance(fields, dict) and "points" not in fields:
            return {"point_range": ANY_POINT_COUNT} | fields
        return fields

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.kind == "classifier" and len(self.classes) < 2:
            raise ValueError("a classifier needs `classes`: two or more names, in the order of its outputs")
        if self.kind != "classifier" and (self.channels or self.normalization != "unit-sphere"):
            raise ValueError(f"{self.kind} takes only x, y and z, on the unit sphere")
        if len(set(self.classes)) < len(self.classes):
            raise ValueError("`classes` names a class twice")
        if not self.point_count_range[0] <= self.points <= self.point_count_range[1]:
            raise ValueError(
                f"`points` ({self.points}) must lie within `point_range` {self.point_count_range}"
            )
        if self.is_built_in and (self.layout == "channels-first" or self.output != "logits"):
            raise ValueError("`layout` and `output` apply only to modules, ONNX graphs and plug-ins")
        if self.frames and self.is_built_in:
            raise ValueError("`frames` applies only to modules, ONNX graphs and plug-ins")
        if self.frames and self.aggregation == "vote":
            raise ValueError("a network with `frames` has no output for each frame: remove `aggregation`")
        return self
