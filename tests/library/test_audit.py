"""`pointproof.audit` on bare modules and in-memory data sets."""

from types import SimpleNamespace

import numpy as np
import pytest
import torch
from torch.utils.data import DataLoader, IterableDataset, TensorDataset

import pointproof
from pointproof.library.datasets import iterate_entries

HEIGHTS = [0.5, 0.95, 1.05, 1.5]
LABELS = torch.tensor([0, 0, 1, 1])
POINTS = torch.rand(4, 16, 3, generator=torch.Generator().manual_seed(0)) * 4
POINTS[..., 2] += torch.tensor(HEIGHTS)[:, None] - POINTS[..., 2].mean(1, keepdim=True)
OPTIONS = {"attacks": "pgd:epsilon=0.1,steps=8,units=input", "low_frequencies": []}


class HeightClassifier(torch.nn.Module):
    """Class 1 if the mean z exceeds 1. An L∞ attack of 0.1 fools it on exactly the two middle clouds."""

    def forward(self, points):
        margin = 20 * (points[..., 2].mean(1) - 1)
        return torch.stack([-margin, margin], 1)


class ItemDataset(torch.utils.data.Dataset):
    def __init__(self, make_item):
        self.make_item = make_item

    def __len__(self):
        return len(LABELS)

    def __getitem__(self, index):
        return self.make_item(POINTS[index % len(self)], LABELS[index % len(self)])  # never raises IndexError


class StreamDataset(IterableDataset):
    def __iter__(self):
        return zip(POINTS, LABELS, strict=True)


def test_bare_module_is_audited_on_arrays_as_on_the_same_npz_file(tmp_path):
    progress = []
    report = pointproof.audit(HeightClassifier(), (POINTS, LABELS), on_progress=progress.append, **OPTIONS)
    assert [sample.source_evaluation.success for sample in report.samples() if sample.attack] == [
        False,
        True,
        True,
        False,
    ]
    assert (progress[-1], progress) == (1, sorted(progress))
    np.savez(tmp_path / "clouds.npz", points=POINTS, labels=LABELS)
    assert pointproof.audit(HeightClassifier(), tmp_path / "clouds.npz", **OPTIONS).cells == report.cells


def test_class_names_need_classes_which_transfer_models_inherit():
    dataset, options = (POINTS, ["low", "low", "high", "high"]), OPTIONS | {"transfer_to": HeightClassifier()}
    with pytest.raises(pointproof.InputError, match=r"such as 'low'.*pass `classes`"):
        pointproof.audit(HeightClassifier(), dataset, **options)
    report = pointproof.audit(HeightClassifier(), dataset, classes=["low", "high"], **options)
    assert [(cell.model, cell.correct, cell.fooled) for cell in report.cells] == [
        ("model", 4, 2),
        ("model-2", 4, 2),
    ]


def test_external_clouds_are_accepted_as_arrays():
    adversarial = POINTS.clone()
    adversarial[1, :, 2] += 0.1
    report = pointproof.audit(
        HeightClassifier(), (POINTS, LABELS), adversarial=(adversarial, LABELS), low_frequencies=[]
    )
    assert (report.cells[0].attack, report.cells[0].fooled) == ("external", 1)


@pytest.mark.parametrize(
    "dataset",
    [
        (POINTS.numpy(), LABELS.numpy().astype(np.uint8)[:, None]),
        (POINTS.clone().requires_grad_(), LABELS.float()),
        (list(POINTS), LABELS.tolist()),
        TensorDataset(POINTS, LABELS),
        StreamDataset(),
        ItemDataset(lambda points, label: (points.numpy(), np.array([label]), "part labels")),
        ItemDataset(lambda points, label: {"pointcloud": points, "category": int(label)}),
        ItemDataset(lambda points, label: SimpleNamespace(pos=points, y=label[None])),
    ],
)
def test_every_in_memory_form_gives_the_same_entries(dataset):
    entries = list(iterate_entries(dataset))
    assert [(entry.name, entry.label) for entry in entries] == [
        ("0", "0"),
        ("1", "0"),
        ("2", "1"),
        ("3", "1"),
    ]
    assert np.array_equal([entry.shape.vertices for entry in entries], POINTS)


def test_mesh_item_keeps_its_faces_and_a_degenerate_cloud_is_unreadable():
    faces = torch.tensor([[0, 1, 2], [1, 2, 3]])
    dataset = ItemDataset(lambda points, label: {"pos": points[:4], "face": faces.T, "y": label})
    assert np.array_equal(next(iterate_entries(dataset)).shape.faces, faces)
    entries = iterate_entries(([POINTS[0], np.zeros((9, 3))], [0, 1]))
    assert [bool(entry.error) for entry in entries] == [False, True]


@pytest.mark.parametrize(
    ("dataset", "options", "message"),
    [
        (POINTS, {}, "must be a path, `.points, labels.` or a torch Dataset"),
        (DataLoader(TensorDataset(POINTS, LABELS)), {}, "pass its `dataset`"),
        ((POINTS, LABELS[:3]), {}, "4 clouds but 3 labels"),
        ((POINTS[:0], LABELS[:0]), {}, "is empty"),
        ((POINTS.mT, LABELS), {}, r"cloud 0 must be .* \[3, 16\]"),
        ((POINTS, torch.eye(2)[LABELS]), {}, "label 0 must be one class"),
        ((POINTS, LABELS - 1), {}, "label 0 must be one class"),
        (TensorDataset(POINTS), {}, "item 0 of the data set must be"),
        ((POINTS, LABELS), {"epsilon": 0.1}, "epsilon: unknown field"),
        ((POINTS, LABELS), {"adversarial": (POINTS, LABELS), "suite": "quick"}, "omit `attacks` and `suite`"),
    ],
)
def test_invalid_data_and_ignored_keywords_are_errors(dataset, options, message):
    with pytest.raises(pointproof.InputError, match=message):
        pointproof.audit(HeightClassifier(), dataset, **options)


def test_card_keyword_is_an_error_for_a_model_that_has_a_card(pointnet):
    with pytest.raises(pointproof.InputError, match="classes: this model has a card"):
        pointproof.audit(pointnet, (POINTS, LABELS), classes=["low", "high"])
