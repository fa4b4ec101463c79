import pytest
import torch

from pointproof.specs.recipes import Recipe
from pointproof.training.examples import Examples
from pointproof.training.loop import initialize_network
from pointproof.training.mixing import MIXERS
from pointproof.training.objectives import OBJECTIVES
from pointproof.training.schedule import build_schedule
from pointproof.training.trainer import Trainer
from tests.devices.test_synchronization import detect_synchronization

POSE = {"heading": True, "stretch": 0.1, "jitter": 0.01}
CLASSIFIER_FIELDS = {
    "augmentation": POSE | {"scale": 0.2, "shift": 0.1, "dropout": 0.5},
    "mixing": {"methods": list(MIXERS)},
    "label_smoothing": 0.1,
}


@pytest.mark.parametrize(
    ("architecture", "fields"),
    [
        ("dgcnn", CLASSIFIER_FIELDS),
        ("pointnet", CLASSIFIER_FIELDS),
        ({"name": "onet", "encoder": 8, "code": 8, "decoder": 8, "harmonics": 2}, {"augmentation": POSE}),
        ({"name": "convonet", "width": 8, "resolution": 32, "unet": [8, 8]}, {"augmentation": POSE}),
    ],
    ids=["dgcnn", "pointnet", "onet", "convonet"],
)
def test_training_step_does_not_synchronize(architecture, fields):
    card = {"name": "mine", "architecture": architecture, "points": 32, "classes": ["a", "b"], "up": "y"}
    stages = [{"points": 32, "epochs": 1}]
    recipe = Recipe.model_validate({"card": card, "stages": stages, "max_gradient_norm": 1} | fields)
    objective = OBJECTIVES[recipe.card.kind](initialize_network(recipe, torch.device("cpu")), recipe)
    query_points = torch.rand(4, 2048, 3)
    examples = Examples(
        torch.rand(4, 32, 3), torch.arange(4) % 2, None, query_points, query_points[..., 0] > 0.5
    )
    trainer = Trainer(objective, examples)
    trainer.run_epoch(0, build_schedule(recipe)[0], lambda epochs: None)
    with detect_synchronization() as operators:
        trainer._run_step(32)
    assert operators == set()
