"""Recognizes the checkpoints of public repositories by their keys, and converts them to our networks."""

import re
from collections.abc import Callable, Mapping
from itertools import product
from typing import Any

import torch
from torch import Tensor

from pointproof.errors import InputError

_NORM_KEYS = ("weight", "bias", "running_mean", "running_var")
# The state of a wrapper's losses and metrics, which takes no part in a prediction.
_TRAINING_KEY = re.compile(r"[^.]*(loss|criterion|metric|acc|class_weight)", re.IGNORECASE)

DetectedArchitecture = tuple[dict[str, Any], int, int]
"""An architecture's spec, its input width per point, and its output width per cloud."""


class StateDictConverter:
    """Moves a checkpoint's tensors to the built-in network's keys, one layer at a time, and back."""

    def __init__(self, state: Mapping[str, Tensor], prefix: str) -> None:
        self.remaining = {
            key.removeprefix(prefix): value
            for key, value in state.items()
            if key.startswith(prefix) and not key.endswith("num_batches_tracked")
        }
        self.detected: DetectedArchitecture = {}, 0, 0
        self._state, self._prefix = state, prefix
        self._source_keys: dict[str, list[str]] = {}
        self._column_orders: dict[str, Tensor] = {}
        self.converted: dict[str, Tensor] = {}
        self.norm = "batch" if any(key.endswith("running_var") for key in self.remaining) else "instance"

    def has_prefix(self, prefix: str) -> bool:
        return any(key.startswith(f"{prefix}.") for key in self.remaining)

    def move_layer(
        self, target: str, linear: str, norm: str | None = None, bias: bool = True
    ) -> tuple[int, int]:
        """Move a linear layer and its batch normalization, and return its input and output widths.

        Some repositories nest the two as `.0` and `.1`, and some store the normalization under both names.
        """
        names = linear, f"{linear}.0"
        self._move_tensor(f"{target}.linear", names, "weight")
        weight = self.converted[f"{target}.linear.weight"] = self.converted[
            f"{target}.linear.weight"
        ].flatten(1)
        if bias:
            self._move_tensor(f"{target}.linear", names, "bias")
        else:
            self.converted[f"{target}.linear.bias"] = torch.zeros(len(weight))
        if norm and self.norm == "batch":
            for key in _NORM_KEYS:
                self._move_tensor(f"{target}.norm", (norm, f"{linear}.1"), key)
        return weight.shape[1], weight.shape[0]

    def permute_columns(self, key: str, permute: Callable[[Tensor], Tensor]) -> None:
        """`permute` reorders the indices (K,) of the converted weight's input columns."""
        self._column_orders[key] = permute(torch.arange(self.converted[key].shape[1]))
        self.converted[key] = self.converted[key][:, self._column_orders[key]]

    def has_source(self, key: str) -> bool:
        return key in self._source_keys

    def restore(self, tensors: Mapping[str, Tensor]) -> dict[str, Tensor]:
        """The inverse conversion: the checkpoint's state dict, with the values of a built-in network's."""
        state = dict(self._state)
        for key, source_keys in self._source_keys.items():
            value = tensors[key].cpu()
            if key in self._column_orders:
                value = value[:, self._column_orders[key].argsort()]
            for source_key in source_keys:
                original = state[source_key]
                state[source_key] = value.reshape(-1, *original.shape[1:]).to(original.dtype)
        return state

    def _move_tensor(self, target: str, names: tuple[str, str], key: str) -> None:
        source_keys = [f"{name}.{key}" for name in dict.fromkeys(names) if f"{name}.{key}" in self.remaining]
        tensors = [self.remaining.pop(source_key) for source_key in source_keys]
        if not tensors:
            raise InputError(f"the checkpoint lacks {names[0]}.{key}")
        if len(tensors) > 1 and not torch.equal(*tensors):
            raise InputError(
                f"the checkpoint's {names[0]}.{key} and {names[1]}.{key} should be one tensor, but differ"
            )
        self.converted[f"{target}.{key}"] = tensors[0]
        self._source_keys[f"{target}.{key}"] = [self._prefix + source_key for source_key in source_keys]


def convert_state_dict(state: Mapping[str, Tensor]) -> tuple[DetectedArchitecture, dict[str, Tensor]]:
    converter = match_layout(state)
    return converter.detected, converter.converted


def match_layout(state: Mapping[str, Tensor]) -> StateDictConverter:
    """Recognize a checkpoint. Raises InputError, naming the key, for a missing or unexpected tensor.

    The network may be an attribute of a wrapper, such as a Lightning module, which prefixes its keys.
    """
    for marker, convert in _LAYOUTS:
        prefixes = sorted({key[:index] for key in state if (index := f".{key}".find(f".{marker}.")) >= 0})
        if len(prefixes) > 1:
            raise InputError(f"the checkpoint has several networks, under {prefixes}: save one by itself")
        if not prefixes:
            continue
        [prefix] = prefixes
        converter = StateDictConverter(state, prefix)
        detected = converter.detected = convert(converter)
        unexpected = [prefix + key for key in converter.remaining]
        unexpected += [key for key in state if not key.startswith(prefix) and not _TRAINING_KEY.match(key)]
        if unexpected:
            raise InputError(
                f"the checkpoint looks like {detected[0]['name']}, but has unexpected keys: "
                + ", ".join(unexpected[:10])
            )
        return converter
    raise InputError(
        f"no known architecture has the keys {', '.join(list(state)[:4])}, ...: "
        "pass the module itself to `load_model` or `Client.add_model`, or export it to ONNX"
    )


def _convert_head(
    converter: StateDictConverter,
    linear: str = "fc",
    first_norm: int = 1,
    target: str = "head",
    source: str = "",
) -> int:
    for index in range(2):
        converter.move_layer(
            f"{target}.layers.{index}", f"{source}{linear}{index + 1}", f"{source}bn{first_norm + index}"
        )
    return converter.move_layer(f"{target}.out", f"{source}{linear}3")[1]


def _convert_trunk(
    converter: StateDictConverter, source: str, target: list[str], bias: bool = True
) -> tuple[int, list[int]]:
    """Layers `conv1`, `bn1`, `conv2`, ... → the first input width, and each output width."""
    sizes = [
        converter.move_layer(name, f"{source}conv{index}", f"{source}bn{index}", bias)
        for index, name in enumerate(target, 1)
    ]
    return sizes[0][0], [outputs for _, outputs in sizes]


def _convert_pointnet(converter: StateDictConverter) -> DetectedArchitecture:
    transforms = {"input_transform": "feat.stn", "feature_transform": "feat.fstn"}
    has_transform = {target: converter.has_prefix(source) for target, source in transforms.items()}
    for target in filter(has_transform.get, transforms):
        source = f"{transforms[target]}."
        _convert_trunk(
            converter, source, [f"{target}.points.layers.0", f"{target}.points.layers.1", f"{target}.pooled"]
        )
        _convert_head(converter, first_norm=4, target=f"{target}.head", source=source)
    input_width, widths = _convert_trunk(converter, "feat.", ["first", "points.layers.0", "pooled"])
    return (
        {"name": "pointnet", "norm": converter.norm, "widths": widths, **has_transform},
        input_width,
        _convert_head(converter),
    )


_FIVE_LAYERS = ["first", "points.layers.0", "points.layers.1", "points.layers.2", "pooled"]
_NO_TRANSFORMS = {
    "name": "pointnet",
    "input_transform": False,
    "feature_transform": False,
    "pooled_relu": True,
}


def _convert_learning3d_pointnet(converter: StateDictConverter) -> DetectedArchitecture:
    input_width, widths = _convert_trunk(converter, "feature_model.", _FIVE_LAYERS)
    return {**_NO_TRANSFORMS, "widths": widths}, input_width, _convert_head(converter, "linear")


def _convert_dgcnn_repository_pointnet(converter: StateDictConverter) -> DetectedArchitecture:
    input_width, widths = _convert_trunk(converter, "", _FIVE_LAYERS, bias=False)
    _, hidden = converter.move_layer("head.layers.0", "linear1", "bn6", bias=False)
    return (
        {**_NO_TRANSFORMS, "widths": widths, "head": [hidden]},
        input_width,
        converter.move_layer("head.out", "linear2")[1],
    )


def _convert_dgcnn(converter: StateDictConverter) -> DetectedArchitecture:
    input_width, widths = _convert_trunk(
        converter, "", [*(f"edges.{index}" for index in range(4)), "pooled"], bias=False
    )
    converter.move_layer("head.layers.0", "linear1", "bn6", bias="linear1.0.bias" in converter.remaining)
    converter.move_layer("head.layers.1", "linear2", "bn7")
    architecture = {"name": "dgcnn", "norm": converter.norm, "embedding": widths[-1]}
    return architecture, input_width // 2, converter.move_layer("head.out", "linear3")[1]


def _convert_mlp(converter: StateDictConverter, source: str, target: list[str]) -> list[tuple[int, int]]:
    return [
        converter.move_layer(name, f"{source}.mlp_convs.{index}", f"{source}.mlp_bns.{index}")
        for index, name in enumerate(target)
    ]


def _convert_pointnet2(converter: StateDictConverter) -> DetectedArchitecture:
    sizes = [
        _convert_mlp(
            converter, f"sa{index + 1}", [f"levels.{index}.{part}" for part in ("first", "second", "pooled")]
        )
        for index in range(2)
    ]
    _convert_mlp(converter, "sa3", ["points.layers.0", "points.layers.1", "pooled"])
    return {"name": "pointnet2"}, sizes[0][0][0], _convert_head(converter)


def _convert_pointnet2_msg(converter: StateDictConverter) -> DetectedArchitecture:
    for level, scale, depth in product(range(2), range(3), range(3)):
        target, source = f"levels.{level}.scales.{scale}.layers.{depth}", f"sa{level + 1}"
        converter.move_layer(
            target, f"{source}.conv_blocks.{scale}.{depth}", f"{source}.bn_blocks.{scale}.{depth}"
        )
        if depth == 0:
            # The checkpoint's input columns end with the offsets, and the built-in network's begin with them.
            converter.permute_columns(f"{target}.linear.weight", lambda columns: columns.roll(3))
    _convert_mlp(converter, "sa3", ["points.layers.0", "points.layers.1", "pooled"])
    input_width = converter.converted["levels.0.scales.0.layers.0.linear.weight"].shape[1]
    return {"name": "pointnet2-msg"}, input_width, _convert_head(converter)


def _convert_pointconv(converter: StateDictConverter) -> DetectedArchitecture:
    for level in 2, 1, 0:
        target, source = f"levels.{level}", f"sa{level + 1}"
        sizes = _convert_mlp(
            converter,
            source,
            [f"{target}.first", f"{target}.features.layers.0", f"{target}.features.layers.1"],
        )
        _convert_mlp(
            converter, f"{source}.weightnet", [f"{target}.kernels.layers.{index}" for index in range(3)]
        )
        density = _convert_mlp(
            converter, f"{source}.densitynet", [f"{target}.density.layers.{index}" for index in range(3)]
        )
        converter.move_layer(f"{target}.out", f"{source}.linear", f"{source}.bn_linear")
        # The checkpoint's input columns are feature-major, and the built-in network's are kernel-major.
        converter.permute_columns(f"{target}.out.linear.weight", lambda order: order.view(-1, 16).T.flatten())
    return (
        {"name": "pointconv", "density": "relative" if density[0][1] == 16 else "absolute"},
        sizes[0][0],
        _convert_head(converter),
    )


def _convert_autoencoder(converter: StateDictConverter) -> DetectedArchitecture:
    for index, target in enumerate([*(f"points.layers.{index}" for index in range(4)), "pooled"]):
        converter.move_layer(target, f"encoder.conv_layers.{index}", f"encoder.conv_layers.{index}.1")
    sizes = [
        converter.move_layer(target, f"decoder.fc_layers.{index}")
        for index, target in enumerate(["head.layers.0", "head.layers.1", "head.out"])
    ]
    return {"name": "autoencoder"}, 3, sizes[-1][1]


def _convert_punet(converter: StateDictConverter) -> DetectedArchitecture:
    for index in range(4):
        for depth, part in enumerate(("first", "second", "pooled")):
            converter.move_layer(f"levels.{index}.{part}", f"SA_modules.{index}.mlps.0.layer{depth}.conv")
        for depth in range(2):
            converter.move_layer(f"branches.{index}.layers.{depth}", f"FC_Modules.{index}.layer{depth}.conv")
    for index in range(3):
        converter.move_layer(f"reducers.{index}", f"FP_Modules.{index}.mlp.layer0.conv")
    converter.move_layer("head.layers.0", "pcd_layer.0.layer0.conv")
    return (
        {"name": "pu-net", "output": "positions"},
        3,
        converter.move_layer("head.out", "pcd_layer.1.layer0.conv")[1],
    )


# Each layout is identified by the first of these key prefixes that it has.
_LAYOUTS: list[tuple[str, Callable[[StateDictConverter], DetectedArchitecture]]] = [
    ("feat.conv1", _convert_pointnet),
    ("feature_model.conv5", _convert_learning3d_pointnet),
    ("sa1.weightnet", _convert_pointconv),
    ("sa1.mlp_convs", _convert_pointnet2),
    ("sa1.conv_blocks", _convert_pointnet2_msg),
    ("conv5.0", _convert_dgcnn),
    ("conv5", _convert_dgcnn_repository_pointnet),
    ("encoder.conv_layers", _convert_autoencoder),
    ("SA_modules", _convert_punet),
]
