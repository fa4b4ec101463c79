"""A user's model in trainable form, and the way back to the form that it came in."""

import copy
import hashlib
from abc import ABC, abstractmethod
from dataclasses import replace
from pathlib import Path

import safetensors.torch
import torch
from torch import Tensor, nn

from pointproof import zoo
from pointproof.errors import InputError
from pointproof.networks.adapter import NetworkAdapter
from pointproof.networks.checkpoints import read_checkpoint, write_checkpoint
from pointproof.networks.fused import fuse_for_training
from pointproof.networks.layers import Dense
from pointproof.networks.layouts import match_layout
from pointproof.networks.loading import make_model, wrap_network
from pointproof.networks.model import Model
from pointproof.networks.packaging import ONNX_FILENAME
from pointproof.networks.probing import probe_network
from pointproof.specs.cards import Card


class TunableModel(ABC):
    """`network` maps clouds in the card's layout to logits. It shares no tensor with the user's model."""

    def __init__(self, card: Card, network: nn.Module) -> None:
        self.card, self.network = card, network

    def compute_digest(self) -> str:
        digest = hashlib.sha256()
        for parameter in self.network.parameters():
            digest.update(parameter.detach().cpu().double().contiguous().numpy())
        return digest.hexdigest()

    @abstractmethod
    def build_model(self, card: Card) -> Model:
        """Return a model with a copy of the current weights."""

    @abstractmethod
    def save(self, directory: Path, card: Card) -> Path:
        """Write the current weights, and return the file that replaces the user's own."""


class SerializedModel(TunableModel):
    """A model that is a card and one file, and so is saved as a model directory."""

    filename = zoo.WEIGHTS_FILENAME

    def serialize(self) -> bytes:
        state = self.get_state_dict()
        return safetensors.torch.save({key: value.cpu().contiguous().clone() for key, value in state.items()})

    @abstractmethod
    def get_state_dict(self) -> dict[str, Tensor]: ...

    def build_model(self, card: Card) -> Model:
        return make_model(card, self.serialize(), device=next(self.network.parameters()).device)

    def save(self, directory: Path, card: Card) -> Path:
        (directory / self.filename).write_bytes(self.serialize())
        (directory / zoo.CARD_FILENAME).write_text(card.model_dump_json(indent=1) + "\n", "utf-8")
        return directory / self.filename


class BuiltInModel(SerializedModel):
    """Trained with the fused layers, which need positive normalization scales: signs are flipped to suit."""

    def __init__(self, reference: Model, checkpoint_path: Path | None) -> None:
        assert isinstance(reference.network, nn.Module)
        super().__init__(reference.card, fuse_for_training(reference.network).requires_grad_())
        self._signs: dict[str, Tensor] = {}
        for name, layer in self.network.named_modules():
            if isinstance(layer, Dense) and layer.norm is not None:
                signs = torch.where(layer.norm.weight < 0, -1.0, 1.0)
                keys = "linear.bias", "norm.running_mean", "norm.weight"
                self._signs |= {f"{name}.{key}": signs for key in keys}
                self._signs[f"{name}.linear.weight"] = signs[:, None]
        self.network.load_state_dict(self.get_state_dict())
        self._checkpoint_path = checkpoint_path
        if checkpoint_path:
            self._layout = match_layout(read_checkpoint(checkpoint_path))
            for key, parameter in self.network.named_parameters():
                parameter.requires_grad_(self._layout.has_source(key))  # Some layouts have no biases.

    def get_state_dict(self) -> dict[str, Tensor]:
        return {key: value * self._signs.get(key, 1) for key, value in self.network.state_dict().items()}

    def save(self, directory: Path, card: Card) -> Path:
        path = super().save(directory, card)
        if source := self._checkpoint_path:
            path = directory / f"{source.stem}-hardened{source.suffix}"
            write_checkpoint(source, path, self._layout.restore(self.get_state_dict()))
        return path


class PluginModel(SerializedModel):
    def __init__(self, reference: Model) -> None:
        assert isinstance(reference.network, NetworkAdapter)
        assert isinstance(reference.network.network, nn.Module)
        super().__init__(reference.card, _check_has_parameters(reference.network).requires_grad_())
        self._module = reference.network.network

    def get_state_dict(self) -> dict[str, Tensor]:
        return self._module.state_dict()


class OnnxModel(SerializedModel):
    filename = ONNX_FILENAME

    def __init__(self, reference: Model, graph: bytes) -> None:
        from pointproof.networks.onnx.trainable import TrainableOnnxNetwork

        self._graph = TrainableOnnxNetwork(graph, reference.device).eval()
        super().__init__(reference.card, probe_network(self._graph, reference.card, reference.device).adapter)

    def get_state_dict(self) -> dict[str, Tensor]:
        return self._graph.state_dict()

    def serialize(self) -> bytes:
        return self._graph.serialize()


class ModuleModel(TunableModel):
    """A copy of a user's module, in float32 at least. Frozen parameters stay so, unless all are frozen."""

    filename = "state_dict.pt"

    def __init__(self, card: Card, adapter: NetworkAdapter) -> None:
        self._original, signature = _check_has_parameters(adapter).get_submodule("network"), adapter.signature
        try:
            self._module = copy.deepcopy(self._original)
        except Exception as error:
            raise InputError(
                f"the module is trained as a copy, but `copy.deepcopy` fails: {error}"
            ) from error
        if any(weight.dtype in (torch.float16, torch.bfloat16) for weight in self._module.parameters()):
            self._module, signature = self._module.float(), replace(signature, dtype=torch.float32)
        if not any(weight.requires_grad for weight in self._module.parameters()):
            for weight in self._module.parameters():
                weight.requires_grad_(weight.is_floating_point())
        super().__init__(card, NetworkAdapter(self._module, signature))

    def build_module(self) -> nn.Module:
        """Return a copy of the user's module, with its dtypes, modes and flags, and the current weights."""
        module = copy.deepcopy(self._original)
        module.load_state_dict(self._module.state_dict())
        return module

    def build_model(self, card: Card) -> Model:
        return wrap_network(card, self.build_module())

    def save(self, directory: Path, card: Card) -> Path:
        torch.save(self.build_module().cpu().state_dict(), directory / self.filename)
        return directory / self.filename


def load_tunable_model(card: Card, weights: bytes, checkpoint_path: Path | None) -> TunableModel:
    """`card` and `weights` are as `package_model` returns them."""
    if card.kind != "classifier":
        raise InputError(f"only a classifier can be hardened, but {card.name} is of kind {card.kind!r}")
    reference = make_model(card, weights, fused=False)
    if card.is_built_in:
        return BuiltInModel(reference, checkpoint_path)
    return OnnxModel(reference, weights) if card.architecture.name == "onnx" else PluginModel(reference)


def _check_has_parameters(adapter: NetworkAdapter) -> NetworkAdapter:
    if next(adapter.parameters(), None) is None:
        raise InputError("the model has no parameters to train: pass the torch module, not a function")
    return adapter
