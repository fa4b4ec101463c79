"""Any torch module works in one call: each variant of one network must give that network's logits."""

import copy
import os
import random
from collections import namedtuple
from dataclasses import dataclass

import numpy as np
import pytest
import torch
from torch import nn

import pointproof
from pointproof.errors import InputError
from pointproof.networks import loading
from pointproof.networks.loading import make_model, validate_model
from pointproof.networks.packaging import package_model
from pointproof.specs.cards import Card

pytestmark = pytest.mark.filterwarnings("error:model :UserWarning")

CLOUDS = torch.randn(3, 50, 3, generator=torch.Generator().manual_seed(0))
NamedOutput = namedtuple("NamedOutput", ["features", "logits"])


@dataclass
class DataclassOutput:
    loss: None
    logits: torch.Tensor


class MaxPoolClassifier(nn.Module):
    """Computes `variant(self, x)`, which by default is `self.classify(x)`."""

    def __init__(self, variant=None, class_count=4):
        super().__init__()
        with torch.random.fork_rng([]):
            torch.manual_seed(0)
            self.encoder, self.head = nn.Linear(3, 16), nn.Linear(16, class_count)
        self.variant = variant or MaxPoolClassifier.classify

    def encode(self, x):
        return self.encoder(x).relu().amax(1)

    def classify(self, x):
        return self.head(self.encode(x))

    def forward(self, x):
        return self.variant(self, x)


def load_unnormalized(network, **card):
    return pointproof.load_model(network, normalization="none", **card)


def assert_same_classifier(model, reference, tolerance=1e-5):
    """Compare log-probabilities and input gradients, for a batch and for one cloud."""
    for clouds in CLOUDS, CLOUDS[:1]:
        results = []
        for network in model, reference:
            inputs = clouds.clone().requires_grad_()
            log_probabilities = network(inputs).log_softmax(1)
            results.append((log_probabilities, *torch.autograd.grad(log_probabilities[:, 1].sum(), inputs)))
        torch.testing.assert_close(*results, atol=tolerance, rtol=tolerance)


VARIANTS = {
    "channels-first": (lambda m, x: m.classify(x.mT), {"layout": "channels-first"}),
    "sliced-channels-first": (lambda m, x: m.classify(x[:, :3].mT), {"layout": "channels-first"}),
    "slices-both-axes": (lambda m, x: m.classify(x[:, :3].mT[..., :3]), {"layout": "channels-first"}),
    "sliced-channels-last": (lambda m, x: m.classify(x[..., :3]), {"layout": "channels-last"}),
    "tuple": (lambda m, x: (m.classify(x), None, m.encode(x)), {}),
    "dict": (lambda m, x: {"features": m.encode(x), "logits": m.classify(x)}, {}),
    "auxiliary-head": (lambda m, x: {"aux_logits": -m.classify(x), "logits": m.classify(x)}, {}),
    "nested": (lambda m, x: {"y": [m.classify(x)], "transform": x}, {}),
    "namedtuple": (lambda m, x: NamedOutput(m.encode(x), m.classify(x)), {}),
    "dataclass": (lambda m, x: DataclassOutput(None, m.classify(x)), {}),
    "squeezed": (lambda m, x: m.classify(x).squeeze(), {}),
    "trailing-axis": (lambda m, x: m.classify(x)[..., None], {}),
    "fails-on-one": (lambda m, x: m.classify(x).squeeze().log_softmax(1), {"output": "log-probabilities"}),
    "takes-only-one": (lambda m, x: m.classify(x.view(1, -1, 3)), {}),
    "softmax": (lambda m, x: m.classify(x).softmax(1), {"output": "probabilities"}),
    "exp": (lambda m, x: m.classify(x).log_softmax(1).exp(), {"output": "probabilities"}),
    "in-place": (lambda m, x: m.classify(x.mul_(2) / 2), {}),
}


@pytest.mark.parametrize("name", VARIANTS)
def test_variant_matches_reference(name):
    variant, expected_fields = VARIANTS[name]
    model = load_unnormalized(MaxPoolClassifier(variant))
    assert_same_classifier(model, MaxPoolClassifier())
    assert dict(model.card).items() >= {"classes": tuple("0123"), "random": False, **expected_fields}.items()


@pytest.mark.parametrize("is_wrapped", [False, True])
@pytest.mark.parametrize("dtype", [torch.float16, torch.bfloat16, torch.float64])
def test_dtype_is_detected(dtype, is_wrapped):
    module = MaxPoolClassifier(lambda m, x: m.classify(x).softmax(1)).to(dtype)
    model = load_unnormalized((lambda x: module(x)) if is_wrapped else module)
    torch.testing.assert_close(model(CLOUDS), MaxPoolClassifier()(CLOUDS).log_softmax(1), atol=0.05, rtol=0)
    assert (model.card.random, module.head.weight.dtype) == (False, dtype)
    assert pointproof.attack(model, CLOUDS, None, "pgd", epsilon=1, steps=20).asr > 0


def test_saturated_softmax_keeps_its_margins():
    model = load_unnormalized(MaxPoolClassifier(lambda m, x: (1000 * m.classify(x)).softmax(1)))
    assert_same_classifier(model, lambda x: 1000 * MaxPoolClassifier()(x), tolerance=1e-3)


@pytest.mark.parametrize(
    ("variant", "card"),
    [
        (lambda m, x: m.classify(x), {"output": "logits"}),
        (lambda m, x: m.classify(x).squeeze(), {"output": "logits"}),
        (lambda m, x: m.classify(x).sigmoid().view(-1), {}),
        (lambda m, x: 1 / (1 + (-m.classify(x)).exp()), {"output": "probabilities"}),
    ],
)
def test_single_score_becomes_two_classes(variant, card):
    reference = MaxPoolClassifier(class_count=1)
    model = load_unnormalized(MaxPoolClassifier(variant, class_count=1), classes=["no", "yes"], **card)
    torch.testing.assert_close(model(CLOUDS).softmax(1)[:, 1:], reference(CLOUDS).sigmoid())


def test_ambiguous_interface_names_the_card_field():
    features_first = MaxPoolClassifier(lambda m, x: (m.encode(x), m.classify(x)))
    with pytest.raises(InputError, match="could be the logits: state `classes`"):
        load_unnormalized(features_first)
    assert_same_classifier(load_unnormalized(features_first, classes="a,b,c,d"), MaxPoolClassifier())
    with pytest.warns(UserWarning, match="State `output`"):
        load_unnormalized(MaxPoolClassifier(lambda m, x: 1 / (1 + m.classify(x).exp()), class_count=1))
    flattened = nn.Sequential(nn.Flatten(), nn.Linear(150, 4))
    with pytest.warns(UserWarning, match="State `layout`"):
        load_unnormalized(flattened, points=50)
    assert_same_classifier(load_unnormalized(flattened, points=50, layout="channels-last"), flattened)


@pytest.mark.parametrize(
    ("network", "card", "cause"),
    [
        (MaxPoolClassifier(), {"classes": ["a", "b", "c"]}, r"shape \[2, 4\]\), but `classes` requires"),
        (MaxPoolClassifier(), {"output": "probabilities"}, "does not return probabilities"),
        (MaxPoolClassifier(), {"layout": "channels-first"}, "as channels-first, .*mat1"),
        (MaxPoolClassifier(), {"architecture": "dgcnn"}, "`architecture` applies to checkpoints"),
        (MaxPoolClassifier(), {"clases": "a,b"}, "clases: unknown field"),
        (MaxPoolClassifier(), {"device": "meta"}, "the module is on cpu"),
        (MaxPoolClassifier(lambda m, x: m.classify(x).long()), {}, "torch.int64"),
        (nn.Linear(6, 2), {}, "`channels`"),
        (MaxPoolClassifier, {}, "must be a name, a path, a module or a function"),
    ],
)
def test_contradicted_card_raises(network, card, cause):
    with pytest.raises(InputError, match=cause):
        pointproof.load_model(network, **card)


@pytest.mark.parametrize("layer", [nn.BatchNorm1d(4), nn.Dropout(0.5)], ids=["batch-norm", "dropout"])
def test_train_mode_inside_function_raises_without_side_effects(layer):
    module = nn.Sequential(MaxPoolClassifier(), layer)
    state = copy.deepcopy(module.state_dict())
    with pytest.raises(InputError, match="eval mode"):
        pointproof.attack(lambda x: module(x), CLOUDS, None, "pgd", steps=1)
    model = load_unnormalized(module)
    assert torch.equal(model(CLOUDS), model(CLOUDS))
    assert (model.card.random, layer.training) == (False, True)
    torch.testing.assert_close(module.state_dict(), state)


def jitter(x):
    return x + 0.01 * torch.from_numpy(np.random.normal(size=x.shape)).float()


PRIVATE_RNG = np.random.default_rng(0)
RANDOM_TRANSFORMS = {
    "torch": lambda x: x + 0.01 * torch.randn_like(x),
    "numpy": jitter,
    "python": lambda x: x * random.uniform(0.9, 1.1),
    "small": lambda x: x + 1e-9 * torch.randn_like(x),
    "rare": lambda x: -x if random.random() < 1e-6 else x,
    "large-clouds": lambda x: x[:, torch.randperm(x.shape[1])[:1024]] if x.shape[1] > 1024 else x,
}


@pytest.mark.parametrize("name", RANDOM_TRANSFORMS)
def test_randomness_is_detected_and_seeded(name):
    module = MaxPoolClassifier(lambda m, x: m.classify(RANDOM_TRANSFORMS[name](x)))
    states = torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate()
    model = load_unnormalized(module)
    assert model.card.random
    assert states == (torch.get_rng_state().tolist(), np.random.get_state()[1].tolist(), random.getstate())
    first, second = (pointproof.attack(model, CLOUDS, None, "pgd", steps=2) for _ in range(2))
    assert torch.equal(first.points, second.points)
    assert first.results[0].clean == second.results[0].clean


@pytest.mark.parametrize(
    "variant",
    [
        lambda m, x: m.classify(-x if PRIVATE_RNG.random() < 1e-6 else x),
        lambda m, x: m.classify(x * np.random.default_rng().uniform(0.9, 1.1)),
    ],
    ids=["rare", "unseeded"],
)
def test_private_generator_is_detected(variant):
    with pytest.warns(UserWarning, match="own random generator"):
        assert load_unnormalized(MaxPoolClassifier(variant)).card.random


@pytest.mark.parametrize(
    "transform",
    [
        lambda x: x * (1 + 1.2e-7 * (os.urandom(1)[0] % 3)),
        lambda x: x + torch.randn(x.shape[1:], generator=torch.Generator().manual_seed(1)),
        lambda x: x + torch.randn(x.shape[1:], generator=torch.manual_seed(1)),
    ],
    ids=["float-noise", "fixed-generator", "fixed-seed"],
)
def test_deterministic_network_is_not_random(transform):
    assert not load_unnormalized(MaxPoolClassifier(lambda m, x: m.classify(transform(x)))).card.random


@pytest.mark.parametrize(
    ("variant", "points", "point_range"),
    [
        (None, 1024, (4, 100_000)),
        (lambda m, x: m.classify(x.topk(21, 1).values), 1024, (21, 100_000)),
        (lambda m, x: m.classify(x.view(len(x), 2048, 3)), 2048, (2048, 2048)),
        (lambda m, x: m.classify(x.view(-1, 1024, 3)), 1024, (1024, 1024)),
    ],
)
def test_point_range_is_what_the_network_accepts(variant, points, point_range):
    card = pointproof.load_model(MaxPoolClassifier(variant)).card
    assert (card.up, card.points, card.point_count_range) == (None, points, point_range)


def sample_farthest_points(points, count, start_factor):
    indices = [torch.randint(0, points.shape[1], (len(points),)) * int(start_factor)]
    distances = torch.full(points.shape[:2], torch.inf)
    for _ in range(count - 1):
        last = points[torch.arange(len(points)), indices[-1]]
        distances = distances.minimum((points - last[:, None]).square().sum(2))
        indices.append(distances.argmax(1))
    return torch.stack(indices, 1)


@pytest.mark.parametrize("start_factor", [0.0, 1.0])
def test_sampling_loop_is_random_only_if_it_uses_its_draw(start_factor):
    def classify_samples(module, x):
        return module.classify(x.take_along_dim(sample_farthest_points(x, 8, start_factor)[..., None], 1))

    model = load_unnormalized(MaxPoolClassifier(classify_samples), points=50, fused=False)
    assert model.card.random == bool(start_factor)


def test_global_generator_imported_by_name_is_not_private():
    uniform, normal = random.uniform, np.random.normal
    model = load_unnormalized(MaxPoolClassifier(lambda m, x: m.classify(x * uniform(1, 2) + normal())))
    assert (model.card.random, model.warnings) == (True, ())


def test_stated_point_count_is_kept():
    assert pointproof.load_model(MaxPoolClassifier(), points=64).card.point_count_range == (64, 64)


@pytest.mark.parametrize(
    ("variant", "dtype"),
    [
        (lambda m, x: {"probs": m.classify(x.mT).softmax(1)}, torch.float64),
        (lambda m, x: m.classify(x).squeeze().log_softmax(1), torch.float32),
    ],
)
def test_exported_variant_matches_reference(variant, dtype):
    card, graph = package_model(MaxPoolClassifier(variant).to(dtype), {"name": "a", "normalization": "none"})
    model = make_model(card, graph, device="cpu")
    assert_same_classifier(model, MaxPoolClassifier())
    assert (model.card.point_range, validate_model(model)) == ((4, 100_000), [])


def test_onnx_file_is_probed(tmp_path):
    module = MaxPoolClassifier(lambda m, x: (1000 * m.classify(x.mT)).softmax(1)).eval()
    torch.onnx.export(module, (CLOUDS[:1].mT,), tmp_path / "model.onnx", external_data=False, verbose=False)
    model = load_unnormalized(tmp_path / "model.onnx", classes="a,b,c,d", device="cpu")
    assert (model.card.layout, model.card.output, model.card.points) == (
        "channels-first",
        "probabilities",
        50,
    )
    expected = (1000 * MaxPoolClassifier()(CLOUDS[:1])).log_softmax(1)
    torch.testing.assert_close(model(CLOUDS[:1]), expected, atol=1e-3, rtol=1e-4)


def test_service_detects_a_random_plugin_whose_card_says_otherwise(monkeypatch):
    module = MaxPoolClassifier(lambda m, x: m.classify(jitter(x)).softmax(1))
    monkeypatch.setattr(loading, "_load_plugin", lambda *arguments: module)
    architecture = {"name": "plugin", "entry_point": "jitter"}
    card = Card(name="a", architecture=architecture, classes=list("abcd"), up="z", points=64, random=False)
    assert make_model(card, b"").card == card.model_copy(update={"random": True, "output": "probabilities"})


def test_export_refuses_randomness_that_it_would_freeze():
    with pytest.raises(InputError, match="would freeze one draw"):
        package_model(MaxPoolClassifier(lambda m, x: m.classify(jitter(x))), {"name": "a"})
