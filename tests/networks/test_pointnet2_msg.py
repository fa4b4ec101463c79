"""An imported MSG checkpoint against a direct evaluation of its tensors, under their original keys."""

import torch
import torch.nn.functional as F

import pointproof
from tests.factories import make_test_clouds
from tests.reference_data import compute_cosine_similarity

# For each level: its centroid count, and the radius, neighbor count and layer widths of each scale.
LEVELS = {
    "sa1": (512, [(0.1, 16, [32, 32, 64]), (0.2, 32, [64, 64, 128]), (0.4, 128, [64, 96, 128])]),
    "sa2": (128, [(0.2, 32, [64, 64, 128]), (0.4, 64, [128, 128, 256]), (0.8, 128, [128, 128, 256])]),
}


class LazyCheckpoint(dict):
    """Generates each layer's tensors when the layer is first applied."""

    def __init__(self):
        self.generator = torch.Generator().manual_seed(0)

    def apply_layer(self, x, width, linear, norm=None):
        shape = (width, x.shape[-1]) + (1, 1) * ("conv" in linear)
        self[f"{linear}.weight"] = torch.randn(shape, generator=self.generator) * (2 / shape[1]) ** 0.5
        self[f"{linear}.bias"] = 0.1 * torch.randn(width, generator=self.generator)
        x = F.linear(x, self[f"{linear}.weight"].flatten(1), self[f"{linear}.bias"])
        if norm is None:
            return x
        offsets = {"running_mean": -0.1, "running_var": 0.9, "weight": 0.9, "bias": -0.1}
        for key, offset in offsets.items():
            self[f"{norm}.{key}"] = offset + 0.2 * torch.rand(width, generator=self.generator)
        return (
            F.batch_norm(x.reshape(-1, width), *(self[f"{norm}.{key}"] for key in offsets)).view_as(x).relu()
        )


def compute_reference_logits(checkpoint, cloud):
    points, features = cloud[:, :3], cloud[:, 3:]
    for level, (centroid_count, scales) in LEVELS.items():
        distances = (points[:, None] - points).detach().square().sum(-1)
        centroids = [0]
        while len(centroids) < centroid_count:
            centroids.append(int(distances[centroids].amin(0).argmax()))
        outputs = []
        for scale, (radius, neighbor_count, widths) in enumerate(scales):
            balls = [(row <= radius**2).nonzero()[:neighbor_count, 0] for row in distances[centroids]]
            groups = torch.stack(
                [F.pad(ball, (0, neighbor_count - len(ball)), value=ball[0]) for ball in balls]
            )
            x = torch.cat([features[groups], points[groups] - points[centroids, None]], -1)
            for depth, width in enumerate(widths):
                suffix = f"blocks.{scale}.{depth}"
                x = checkpoint.apply_layer(x, width, f"{level}.conv_{suffix}", f"{level}.bn_{suffix}")
            outputs.append(x.amax(1))
        points, features = points[centroids], torch.cat(outputs, -1)
    x = torch.cat([points, features], -1)
    for depth, width in enumerate([256, 512, 1024]):
        x = checkpoint.apply_layer(x, width, f"sa3.mlp_convs.{depth}", f"sa3.mlp_bns.{depth}")
    x = checkpoint.apply_layer(x.amax(0, keepdim=True), 512, "fc1", "bn1")
    return checkpoint.apply_layer(checkpoint.apply_layer(x, 256, "fc2", "bn2"), 5, "fc3")


def test_imported_checkpoint_matches_direct_evaluation(tmp_path):
    points = torch.from_numpy(make_test_clouds(600)[0]).float()
    cloud = torch.cat([points, F.normalize(points.roll(1, 0))], 1).requires_grad_()
    checkpoint = LazyCheckpoint()
    expected = compute_reference_logits(checkpoint, cloud)
    [expected_gradient] = torch.autograd.grad(expected[0, 1], cloud)
    torch.save({"model_state_dict": dict(checkpoint)}, tmp_path / "model.pth")
    card = {"classes": list("abcde"), "points": 600, "normalization": "none", "device": "cpu"}
    for fused in False, True:
        model = pointproof.load_model(tmp_path / "model.pth", fused=fused, random=False, **card)
        assert (model.fused, model.card.channels) == (fused, ("nx", "ny", "nz"))
        logits = model(cloud[None])
        torch.testing.assert_close(logits, expected, atol=1e-3, rtol=0)
        assert compute_cosine_similarity(*torch.autograd.grad(logits[0, 1], cloud), expected_gradient) > 0.999
    assert pointproof.load_model(tmp_path / "model.pth", fused=False, **card).card.random
