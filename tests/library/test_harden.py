import copy

import numpy as np
import pytest
import torch
from torch import nn

import pointproof
from pointproof.errors import InputError
from pointproof.library.splits import split_dataset

OPTIONS = {"epochs": 2, "batch_size": 8, "limit": 2, "check_accuracy": False, "gate": "linf:1"}


class SmallClassifier(nn.Module):
    """Takes (B, 3, N), returns probabilities in a tuple, and has a frozen layer."""

    def __init__(self):
        super().__init__()
        torch.manual_seed(0)
        self.frozen = nn.Conv1d(3, 16, 1).requires_grad_(False)
        self.head = nn.Sequential(nn.BatchNorm1d(16), nn.Dropout(), nn.Linear(16, 2))

    def forward(self, points):
        features = self.frozen(points).relu().amax(2)
        return self.head(features).softmax(1), features


def make_ellipsoids(count, seed=0):
    """Class 0 is flat, and class 1 is tall."""
    labels = np.arange(count) % 2
    points = np.random.default_rng(seed).normal(size=(count, 64, 3))
    points /= np.linalg.norm(points, axis=2, keepdims=True)
    return points * np.array([[1, 1, 0.2], [0.2, 0.2, 1]])[labels, None], labels


def save_splits(directory, **splits):
    directory.mkdir()
    for name, (points, labels) in splits.items():
        np.savez(directory / f"{name}.npz", points=points, labels=labels)
    return directory


def test_module_is_trained_as_a_copy_and_the_report_shows_the_gain(tmp_path):
    module, fractions = SmallClassifier(), []
    original_state = copy.deepcopy(module.state_dict())
    hardened = pointproof.harden(
        module,
        make_ellipsoids(40),
        recipe="both",
        adversary="pgd:epsilon=0.05,steps=1",
        test=make_ellipsoids(4, seed=1),
        output_directory=tmp_path / "out",
        on_progress=fractions.append,
        **OPTIONS | {"epochs": 10, "learning_rate": 0.3, "limit": 4, "gate": None},
    )
    torch.testing.assert_close(module.state_dict(), original_state, atol=0, rtol=0)
    assert module.training
    saved = torch.load(hardened.weights_path)
    torch.testing.assert_close(saved, hardened.module.state_dict())
    changed_keys = {key for key in original_state if not torch.equal(saved[key], original_state[key])}
    assert changed_keys == {"head.0.weight", "head.0.bias", "head.2.weight", "head.2.bias"}

    result = hardened.result
    assert (result.split, str(result.budget)) == ("test", "linf 0.05")
    assert result.before.robust_accuracy.count <= result.before.clean_accuracy.count < 4
    assert result.after.robust_accuracy.count == result.after.clean_accuracy.count == 4
    assert result.after.mce < result.before.mce
    assert (fractions == sorted(fractions), fractions[-1]) == (True, 1)
    assert "model-hardened" in (tmp_path / "out" / "report.html").read_text("utf-8")


def test_resumed_run_equals_an_uninterrupted_one_with_another_test_split(tmp_path):
    def interrupt(fraction):
        if fraction > 0.5:
            raise KeyboardInterrupt

    first, second = (
        save_splits(tmp_path / str(seed), train=make_ellipsoids(20), test=make_ellipsoids(4, seed))
        for seed in (1, 2)
    )
    options, log_lines = OPTIONS | {"output_directory": tmp_path / "out"}, []
    expected = pointproof.harden(SmallClassifier(), first, **OPTIONS).module.state_dict()
    with pytest.raises(KeyboardInterrupt):
        pointproof.harden(SmallClassifier(), second, on_progress=interrupt, **options)
    resumed = pointproof.harden(SmallClassifier(), second, log=log_lines.append, **options)
    assert [line[:9] for line in log_lines if line.startswith("epoch")] == ["epoch 2/2"]
    torch.testing.assert_close(resumed.module.state_dict(), expected, atol=0, rtol=0)
    for model, data in (resumed.module, second), (SmallClassifier(), make_ellipsoids(20, seed=3)):
        with pytest.raises(InputError, match="another recipe or data set, or from another model"):
            pointproof.harden(model, data, **options)


def test_training_shapes_that_equal_held_out_shapes_are_left_out(tmp_path):
    points, labels = make_ellipsoids(20)
    directory = save_splits(
        tmp_path / "data",
        train=(points, labels),
        val=(points[:2], labels[:2]),
        test=(points[2:6], labels[2:6]),
    )
    splits = split_dataset(directory, None, 0.5, 0, print)
    assert [*map(len, (splits.training, splits.validation, splits.report))] == [14, 2, 4]
    np.testing.assert_array_equal(splits.training[0].shape.vertices, points[6])


def test_zoo_model_learns_new_classes(tmp_path):
    points, labels = make_ellipsoids(12)
    data, card = (points, np.array(["flat", "tall"])[labels]), {"points": 64, "point_range": (64, 64)}
    options = OPTIONS | {"card": card, "output_directory": tmp_path / "out", "recipe": "plain", "epochs": 1}
    with pytest.raises(InputError, match=r"lacks: flat, tall.*--new-classes"):
        pointproof.harden("pointnet-modelnet40", data, **options)
    result = pointproof.harden("pointnet-modelnet40", data, new_classes=True, **options).result
    assert (result.split, result.after.clean_accuracy.rate) == ("held-out", 1)
    model, (points, labels) = pointproof.load_model(tmp_path / "out"), make_ellipsoids(6, seed=1)
    assert (model.card.name, model.card.classes) == ("pointnet-modelnet40-hardened", ("flat", "tall"))
    assert model(torch.from_numpy(points).float()).argmax(1).tolist() == labels.tolist()


@pytest.mark.parametrize(
    ("model", "options", "message"),
    [
        (SmallClassifier(), {"recipe": "mixup"}, "choose from mixing, adversarial"),
        (SmallClassifier(), {"epoch": 3}, "epoch"),
        (SmallClassifier(), {"adversary": "mesh-deform"}, "needs the whole mesh"),
        (SmallClassifier(), {"gate": "0.01"}, "KIND:SIZE"),
        (SmallClassifier(), {"new_classes": True}, "needs a built-in architecture"),
        (SmallClassifier(), {"output_directory": "."}, "is not empty"),
        (lambda clouds: clouds.amax(1)[:, 1:3], {"layout": "channels-last"}, "no parameters to train"),
        ("autoencoder-modelnet40", {}, "only a classifier"),
    ],
)
def test_bad_input_is_refused_before_anything_is_written(model, options, message, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "checkpoint.pt").touch()
    with pytest.raises(InputError, match=message):
        pointproof.harden(model, make_ellipsoids(8), **{"output_directory": "out"} | options)
    assert [path.name for path in tmp_path.iterdir()] == ["checkpoint.pt"]
