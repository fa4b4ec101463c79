"""Builds the network of a built-in architecture from its card."""

from torch import nn

from pointproof.errors import InputError
from pointproof.networks.autoencoder import Autoencoder
from pointproof.networks.dgcnn import DGCNN
from pointproof.networks.occupancy import ConvONet, ONet
from pointproof.networks.pointconv import PointConv
from pointproof.networks.pointnet import PointNet
from pointproof.networks.pointnet2 import PointNet2
from pointproof.networks.pointnet2_msg import PointNet2MSG
from pointproof.networks.punet import PUNet
from pointproof.specs.cards import Card


def build_network(card: Card) -> nn.Module:
    """Return the reference model, with randomly initialized weights."""
    spec, channel_count, class_count = card.architecture, 3 + len(card.channels), len(card.classes)
    match spec.name:
        case "pointnet":
            return PointNet(spec, channel_count, class_count)
        case "dgcnn":
            return DGCNN(spec, channel_count, class_count)
        case "pointnet2":
            return PointNet2(spec, channel_count, class_count, card.random)
        case "pointnet2-msg":
            return PointNet2MSG(spec, channel_count, class_count, card.random)
        case "pointconv":
            return PointConv(spec, channel_count, class_count, card.random)
        case "autoencoder":
            return Autoencoder(card.points)
        case "pu-net":
            return PUNet(spec, card.points, card.random)
        case "onet":
            return ONet(spec)
        case "convonet":
            return ConvONet(spec)
    raise InputError(f"{spec.name!r} is not a built-in architecture")
