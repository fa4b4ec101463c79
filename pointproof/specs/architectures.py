"""The architectures that a card can name, with the settings that cannot be read from the weights."""

from typing import Annotated, Literal

from pydantic import BeforeValidator, Field

from pointproof.specs.base import Name, Spec, expand_name

Norm = Literal["batch", "instance"]
Width = Annotated[int, Field(ge=1, le=4096)]
Widths = Annotated[tuple[Width, ...], Field(max_length=8)]
Radius = Annotated[float, Field(gt=0)]


class PointNetSpec(Spec):
    """PointNet (Qi et al., CVPR 2017)."""

    name: Literal["pointnet"] = "pointnet"
    norm: Norm = "batch"
    input_transform: bool = True
    feature_transform: bool = True
    widths: Widths = Field((64, 128, 1024), min_length=2)
    """Per-point layers; the last one is pooled."""
    pooled_relu: bool = False
    """Whether the pooled layer has a ReLU."""
    head: Widths = (512, 256)


class DGCNNSpec(Spec):
    """DGCNN (Wang et al., ACM TOG 2019)."""

    name: Literal["dgcnn"] = "dgcnn"
    norm: Norm = "batch"
    neighbours: int = Field(20, ge=1, le=128)
    embedding: Width = 1024


class PointNet2Spec(Spec):
    """PointNet++ with single-scale grouping (Qi et al., NeurIPS 2017)."""

    name: Literal["pointnet2"] = "pointnet2"
    radii: tuple[Radius, Radius] = (0.2, 0.4)


class PointNet2MSGSpec(Spec):
    """PointNet++ with multi-scale grouping (Qi et al., NeurIPS 2017)."""

    name: Literal["pointnet2-msg"] = "pointnet2-msg"
    radii: tuple[Radius, Radius, Radius, Radius, Radius, Radius] = (0.1, 0.2, 0.4, 0.2, 0.4, 0.8)
    """The first level's three radii, then the second level's."""


class PointConvSpec(Spec):
    """PointConv (Wu et al., CVPR 2019)."""

    name: Literal["pointconv"] = "pointconv"
    density: Literal["absolute", "relative"] = "absolute"
    """`absolute` is the form that AOF attacks; `relative` is that of the authors' later code."""


class AutoencoderSpec(Spec):
    """AdvPC's autoencoder (Hamdi et al., ECCV 2020)."""

    name: Literal["autoencoder"] = "autoencoder"


class PUNetSpec(Spec):
    """PU-Net (Yu et al., CVPR 2018), which upsamples four times."""

    name: Literal["pu-net"] = "pu-net"
    output: Literal["offsets", "positions"] = "offsets"
    """Offsets from the input points train much faster. The published weights give positions."""
    radii: tuple[Radius, Radius, Radius, Radius] = (0.05, 0.1, 0.2, 0.3)


class ONetSpec(Spec):
    """An occupancy network (Mescheder et al., CVPR 2019)."""

    name: Literal["onet"] = "onet"
    encoder: int = Field(512, ge=1, le=1024)
    code: Width = 512
    decoder: int = Field(256, ge=1, le=1024)
    harmonics: int = Field(0, ge=0, le=12)
    """Append the cloud's Fourier coefficients, up to this frequency, to the code. It speeds up training."""


class ConvONetSpec(Spec):
    """A convolutional occupancy network on three planes (Peng et al., ECCV 2020)."""

    name: Literal["convonet"] = "convonet"
    width: int = Field(32, ge=1, le=256)
    resolution: Literal[32, 64, 128] = 64
    unet: tuple[Annotated[int, Field(ge=1, le=512)], ...] = Field(
        (32, 64, 128, 256), min_length=1, max_length=5
    )
    """The widths of the U-Net's levels."""


class OnnxSpec(Spec):
    """Any classifier, as an ONNX graph."""

    name: Literal["onnx"] = "onnx"


class PluginSpec(Spec):
    """A classifier that the operator installed as a `pointproof.networks` entry point."""

    name: Literal["plugin"] = "plugin"
    entry_point: Name


Architecture = Annotated[
    PointNetSpec
    | DGCNNSpec
    | PointNet2Spec
    | PointNet2MSGSpec
    | PointConvSpec
    | AutoencoderSpec
    | PUNetSpec
    | ONetSpec
    | ConvONetSpec
    | OnnxSpec
    | PluginSpec,
    Field(discriminator="name"),
    BeforeValidator(expand_name),
]
