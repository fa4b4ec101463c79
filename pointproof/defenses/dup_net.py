"""DUP-Net (Zhou et al., ICCV 2019). Gradients pass exactly through the upsampler to its input points."""

from torch import Tensor

from pointproof.attacks.problem import Helpers
from pointproof.defenses.sor import find_inliers
from pointproof.defenses.srs import resample_points
from pointproof.specs.defenses import DUPNet


def apply_dup_net(spec: DUPNet, clouds: Tensor, helpers: Helpers) -> Tensor:
    upsampler = helpers(spec.network)
    return upsampler.run(resample_points(clouds, find_inliers(spec, clouds), upsampler.card.points))
