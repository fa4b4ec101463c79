"""At the same gate, no reordering, weakening or addition of attacks turns a fail into a pass."""

import random

import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

import pointproof
from pointproof.analysis.summary import Summary
from pointproof.specs.defenses import format_chain_name
from pointproof.specs.results import Distances, Evaluation, Sample
from tests.analysis.factories import make_prediction
from tests.planning.factories import MODEL, OTHER_MODEL, plan_test_audit

ATTACKS = st.sampled_from(
    [
        "pgd",
        "pgd:steps=1,step_size=1e-6",
        "pgd:epsilon=0.0005",
        "pgd:epsilon=0.05",
        "pgd:units=input",
        "drop",
        "aof",
        "aof:epsilon=0.01",
        "noise:bound=linf,epsilon=0.01",
        "auto",
        "auto:epsilon=0.005",
    ]
)
ATTACK_LISTS = st.lists(ATTACKS, min_size=1, max_size=4)
TARGETS, PROTOCOLS = st.sampled_from([None, "random"]), st.sampled_from(["strict", "paper"])


def simulate_audit(plan, seed):
    """Give each task arbitrary outcomes that depend on all it could depend on, its batch included."""
    samples = []
    for task in (task for task in plan.build_tasks() if task.action == "run"):
        run = plan.runs[task.run]
        identity = (
            seed,
            run.source,
            run.variant,
            run.through,
            run.round,
            task.positions,
            plan.is_targeted(run),
        )
        for position in task.positions:
            sample = Sample(
                position=position,
                name=str(position),
                run=task.run,
                source=run.source,
                attack=run.variant,
                label="chair",
            )
            sample.distances = Distances(l2=1, max_shift=1, chamfer=1, hausdorff=1, surface=None)
            samples.append(sample)
            failure = random.Random(repr((identity, position))).random()
            if run.attack and not run.is_auto and failure < 0.2:
                setattr(sample, "error" if failure < 0.01 else "skipped", "simulated")
                continue
            for model in plan.models:
                for defense in map(format_chain_name, plan.get_defense_chains(run)):
                    is_fooled = random.Random(repr((identity, position, model, defense))).random() < 0.15
                    adversarial = run.attack and make_prediction("bed" if is_fooled else "chair")
                    clean = make_prediction("chair")
                    sample.evaluations.append(
                        Evaluation(model=model, defense=defense, clean=clean, adversarial=adversarial)
                    )
    return Summary(plan, samples).build_result(complete=True)


def assert_not_more_robust(result, reference):
    """Assert that `result` counts the same shapes as `reference`, and no further shape as robust."""
    actual, expected = ([entry for entry in r.robust_accuracy if entry.gated] for r in (result, reference))
    for entry, reference_entry in zip(actual, expected, strict=True):
        assert set(zip(reference_entry.survivors, entry.survivors, strict=True)) <= {
            ("1", "1"),
            ("1", "0"),
            ("0", "0"),
        }
    assert result.verdict.outcome == "fail" or reference.verdict.outcome != "fail"


@given(
    attacks=ATTACK_LISTS,
    added=ATTACK_LISTS,
    survivors_only=st.booleans(),
    target=TARGETS,
    protocol=PROTOCOLS,
    sources=st.sampled_from([[MODEL], [OTHER_MODEL], [MODEL, OTHER_MODEL]]),
    defenses=st.sampled_from([[], ["sor"], ["srs", "onet-opt"]]),
    transfer_to=st.sampled_from([[], ["pointconv-modelnet40"]]),
    minimum=st.floats(0.5, 0.95),
    seed=st.integers(0, 1000),
)
@settings(max_examples=25)
def test_other_attacks_only_lower_the_figure(
    attacks, added, survivors_only, target, protocol, sources, defenses, transfer_to, minimum, seed
):
    def run_audit(**fields):
        gate = {"gate": "linf:0.01", "min_robust_accuracy": minimum, "low_frequencies": []}
        return simulate_audit(plan_test_audit(sources, defenses=defenses, limit=20, **gate, **fields), seed)

    options = {"target": target, "protocol": protocol, "transfer_to": transfer_to}
    # An attack outside the gate is the limit of weakening: only `auto` counts.
    auto_only, listed = run_audit(attacks=["drop"]), run_audit(attacks=attacks, **options)
    assert_not_more_robust(listed, auto_only)
    assert_not_more_robust(run_audit(attacks=added + attacks, **options), listed)
    reordered = run_audit(attacks=attacks[::-1], **options)
    assert_not_more_robust(reordered, listed)
    assert_not_more_robust(listed, reordered)
    suite = {
        "name": "mine",
        "version": 1,
        "gate": "linf:1",
        "survivors_only": survivors_only,
        "adaptive": False,
    }
    assert_not_more_robust(run_audit(suite=suite | {"attacks": [*attacks, "pgd"]}, **options), auto_only)


class HeightClassifier(torch.nn.Module):
    """Classifies by the sign of the mean z, so a cloud is robust at L∞ ε exactly if |mean z| > ε."""

    def forward(self, points):
        height = 100 * points[..., 2].mean(1)
        return torch.stack([height, -height], 1)


HEIGHTS = np.arange(12) / 100 + 0.015
EXPECTED_SURVIVORS = "".join("1" if height > 0.05 else "0" for height in HEIGHTS)
GATE = "linf:0.05,units=input"


@pytest.fixture(scope="module")
def dataset(tmp_path_factory):
    points = np.random.default_rng(0).normal(size=(len(HEIGHTS), 32, 3))
    points[..., 2] += (HEIGHTS - points[..., 2].mean(1))[:, None]
    path = tmp_path_factory.mktemp("gate") / "heights.npz"
    np.savez(
        path,
        points=points,
        labels=["above"] * len(HEIGHTS),
        names=[f"{index:02}" for index in range(len(HEIGHTS))],
    )
    return path


@pytest.fixture(scope="module")
def audit_heights(dataset):
    model = pointproof.load_model(
        HeightClassifier(), classes=["above", "below"], points=32, normalization="none"
    )
    options = {"min_robust_accuracy": 0.7, "low_frequencies": [], "check_accuracy": False}
    return lambda **fields: pointproof.audit(model, dataset, **options | fields)


@given(
    attacks=st.lists(
        st.builds(
            "pgd:units=input,epsilon={},steps={},step_size={}".format,
            st.sampled_from([0.0005, 0.002, 0.05, 0.2]),
            st.sampled_from([1, 10]),
            st.sampled_from([1e-6, 0.01]),
        ),
        min_size=1,
        max_size=3,
    ),
    target=TARGETS,
    protocol=PROTOCOLS,
)
@example(attacks=["pgd:units=input,epsilon=0.0005"], target=None, protocol="strict")
@example(attacks=["pgd:units=input,epsilon=0.05,steps=1,step_size=1e-6"], target="random", protocol="paper")
@settings(max_examples=4)
def test_real_audit_finds_exact_robust_shapes_whatever_is_listed(audit_heights, attacks, target, protocol):
    report = audit_heights(attacks=attacks, gate=GATE, target=target, protocol=protocol)
    [entry] = (entry for entry in report.robust_accuracy if entry.gated)
    assert (report.verdict.outcome, entry.survivors) == ("fail", EXPECTED_SURVIVORS)


def test_unperturbed_external_clouds_never_pass(audit_heights, dataset):
    assert audit_heights(adversarial=dataset).verdict.outcome == "inconclusive"
    assert audit_heights(adversarial=dataset, gate=GATE).verdict.outcome == "fail"


def test_attack_with_too_few_points_does_not_block_a_pass(audit_heights):
    report = audit_heights(attacks=["aof"], gate="linf:0.01,units=input")
    assert (report.verdict.outcome, report.verdict.shapes, report.unreadable) == ("pass", 12, [])
    assert report.verdict.split == "all"
    assert [(skipped.attack, skipped.shapes) for skipped in report.skipped] == [("aof", 12)]
