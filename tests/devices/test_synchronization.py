"""No attack step may synchronize with the host, or it could not be captured in a CUDA graph."""

from contextlib import contextmanager

import pytest
import torch
from torch.utils._python_dispatch import TorchDispatchMode

import pointproof
from pointproof.attacks import loop
from pointproof.ops import use_backend
from pointproof.specs.attacks import ATTACKS
from tests.devices.cases import ATTACK_CASES


class SynchronizationDetector(TorchDispatchMode):
    """Records the operators that on a GPU would read a value, or copy one from the host."""

    def __init__(self):
        super().__init__()
        self.operators = set()

    def __torch_dispatch__(self, operator, types, args=(), kwargs=None):
        is_indexing = operator.overloadpacket.__name__.rstrip("_") in ("index", "index_put")
        if is_indexing:
            is_synchronizing = any(index is not None and index.dtype == torch.bool for index in args[1])
        elif operator is torch.ops.aten.lift_fresh.default:
            is_synchronizing = args[0].dim() > 0
        else:
            is_synchronizing = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {
                *operator.tags
            }
        if is_synchronizing:
            self.operators.add(str(operator))
        return operator(*args, **kwargs or {})


@contextmanager
def detect_synchronization():
    with use_backend("torch"), SynchronizationDetector() as detector:
        yield detector.operators


@pytest.mark.parametrize(
    "operation",
    [lambda x: x.sum().item(), lambda x: x[x > 0], lambda x: x + torch.tensor([1.0]), torch.nonzero],
)
def test_detector_finds_synchronization(operation):
    with detect_synchronization() as operators:
        operation(torch.ones(3))
    assert operators


def test_every_iterative_attack_has_a_case():
    """`drop` shrinks the clouds at each step, so it has no step of fixed shape."""
    uncaptured = {"noise", "drop", "viewpoint"}  # `viewpoint` casts its rays on the host
    assert {attack.partition(":")[0] for attack, _ in ATTACK_CASES} == set(ATTACKS) - uncaptured


@pytest.mark.parametrize(("attack", "network"), ATTACK_CASES)
def test_step_does_not_synchronize(attack, network, chair, monkeypatch):
    detections = []

    def build_checked_step(step, problem):
        step()  # the first call may fill caches
        with detect_synchronization() as operators:
            step()
        detections.append(operators)
        return lambda: None

    monkeypatch.setattr(loop, "build_step_runner", build_checked_step)
    model = pointproof.load_model(network, points=128, point_range=(4, 128), device="cpu")
    pointproof.attack(model, [chair], None, attack)
    assert detections
    assert set().union(*detections) == set()
