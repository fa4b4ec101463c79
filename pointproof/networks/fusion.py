"""Replaces a network with its fused form, if that form matches the reference on the device in use."""

import copy
import logging
from collections.abc import Iterable
from dataclasses import dataclass

from torch import Tensor, nn

from pointproof.networks.fused import fuse
from pointproof.networks.rewriting.network import RewrittenNetwork
from pointproof.networks.rewriting.verification import MismatchError, Probe, verify_equivalence
from pointproof.specs.cards import Card

logger = logging.getLogger(__name__)


@dataclass(frozen=True)
class Fusion:
    """The network to run, and the names of the patterns that were fused. With none, it is the reference."""

    network: nn.Module
    patterns: tuple[str, ...] = ()


def fuse_and_verify(card: Card, reference: nn.Module, probe: Tensor) -> Fusion:
    """`probe` is a batch of inputs as `reference` takes them: in its layout and dtype, on its device.

    `reference` is never modified. If it cannot be fused, the reason is logged.
    """
    is_channels_first = card.layout == "channels-first"
    sampler = Probe((probe[0].T if is_channels_first else probe[0]).detach().cpu(), is_channels_first)
    if card.is_built_in:
        return _fuse_built_in(card, reference, sampler.draw_inputs((1, len(sampler.cloud)), probe.device))
    is_onnx = card.architecture.name == "onnx"
    network = RewrittenNetwork(card.name, reference, sampler, is_onnx=is_onnx)
    patterns = network.compile_network(probe.device)
    return Fusion(network, patterns) if patterns else Fusion(reference)


def _fuse_built_in(card: Card, reference: nn.Module, inputs: Iterable[Tensor]) -> Fusion:
    fused = fuse(copy.deepcopy(reference))
    try:
        verify_equivalence(fused, reference, inputs, with_gradient=True)
    except MismatchError as error:
        logger.warning("%s runs unfused: %s", card.name, error)
        return Fusion(reference)
    return Fusion(fused, (card.architecture.name,))
