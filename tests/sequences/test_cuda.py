import pytest
import torch

import pointproof
from pointproof.evaluation.classifier import MAX_BATCH_POINTS
from tests.sequences.factories import load_height_model, make_mesh_sequence


@pytest.mark.cuda
@pytest.mark.parametrize("aggregation", ["mean-logits", "vote"])
@pytest.mark.parametrize("attack", ["eps-mesh", "eps-mesh:max_frame_change=0.1", "pgd"])
def test_cuda_matches_cpu(attack, aggregation, monkeypatch):
    monkeypatch.setitem(MAX_BATCH_POINTS, "cuda", 128)
    expected, actual = (
        pointproof.attack(
            load_height_model(aggregation=aggregation, device=device),
            [make_mesh_sequence(height=0.5)],
            attack=attack,
            steps=5,
        )
        for device in ("cpu", "cuda")
    )
    torch.testing.assert_close(actual.points, expected.points, atol=1e-4, rtol=0)
