import numpy as np
import pytest
import torch

import pointproof
from pointproof import zoo
from pointproof.analysis.statistics import compute_wilson_interval
from pointproof.specs.files import read_document
from tests import reference_data
from tests.factories import make_test_clouds
from tests.shared import SHARED, needs_shared

CLASSIFIERS = [name for name, card in zoo.list_zoo_cards().items() if card.kind == "classifier"]


@pytest.mark.parametrize("name", zoo.list_zoo_cards())
def test_card_states_provenance_and_matches_recipe(name):
    card = zoo.get_zoo_card(name)
    assert all([card.name == name, card.description, card.data, card.terms, card.recipe, card.measured])
    stated = read_document(zoo.get_zoo_recipe(name))["card"]
    assert card.model_validate(dict(card) | stated) == card


def test_total_weight_size_is_under_limit():
    assert sum(path.stat().st_size for path in zoo.get_zoo_directory().glob("*/*")) < 95e6


@pytest.mark.parametrize("name", CLASSIFIERS)
def test_fused_model_matches_reference_logits_and_gradients(name):
    points = torch.from_numpy(make_test_clouds()[:1]).float().requires_grad_()
    fused, reference = pointproof.load_model(name), pointproof.load_model(name, fused=False)
    assert (fused.fused, reference.fused) == (True, False)
    logits = fused(points), reference(points)
    torch.testing.assert_close(*logits, atol=2e-2 if "dgcnn" in name else 1e-3, rtol=0)
    assert (
        reference_data.compute_cosine_similarity(
            *(torch.autograd.grad(output[0, 1], points)[0] for output in logits)
        )
        > 0.995
    )


@needs_shared
@pytest.mark.parametrize("name", [name for name in CLASSIFIERS if "modelnet40" in name])
def test_card_accuracy_holds_on_test_split_sample(name):
    data, model = np.load(SHARED / "data" / "modelnet40_test.npz"), pointproof.load_model(name)
    assert list(model.card.classes) == data["classes"].tolist()
    predictions = [
        model(cloud[None].float()).argmax().item() for cloud in torch.from_numpy(data["points"][::16])
    ]
    assert (
        compute_wilson_interval((predictions == data["labels"][::16]).mean(), len(predictions))[1]
        > model.card.accuracy
    )
