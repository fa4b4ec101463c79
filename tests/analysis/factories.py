"""Synthetic plans and samples, and the results that `Summary` builds from them."""

import numpy as np

from pointproof.analysis.summary import Summary
from pointproof.planning.plans import AuditPlan, ModelVersion, Run
from pointproof.shapes.shape import Shape
from pointproof.specs.attacks.any_budget import Noise
from pointproof.specs.attacks.gradient import PGD, PGDL2, EpsMesh
from pointproof.specs.attacks.margin import AOF, KNN
from pointproof.specs.defenses import SOR, SRS, format_chain_name
from pointproof.specs.records import EvaluatedSample
from pointproof.specs.results import Distances, Evaluation, Input, Prediction, Sample, Unreadable
from pointproof.zoo import get_zoo_card

MARKUP = '<script>alert("x")</script><img src=x>'
INPUT = Input(kind="cloud", triangles=None, points=64, bounds=((0, 0, 0), (1, 1, 1)), up="z")
MODEL_VERSION = ModelVersion(card=get_zoo_card("pointnet-modelnet40"), weights_sha256="ab" * 32)


def make_plan(attacks, models=("net",), sources=1, defenses=(), shapes=20, **fields):
    """Build a plan without the planner, so with no implicit `auto`. An entry of `attacks` may be a `Run`."""
    runs = [Run(source=source) for source in models[:sources]]
    for source in models[:sources]:
        for attack in attacks:
            if isinstance(attack, Run):
                runs.append(attack)
                continue
            adaptive_chains = defenses if attack.adaptive else ()
            runs += [Run(source=source, attack=attack, through=chain) for chain in (None, *adaptive_chains)]
    fields = {"gate": runs[sources].budget, "dataset": "furniture"} | fields
    model_versions = dict.fromkeys(models, MODEL_VERSION)
    return AuditPlan(
        model_versions=model_versions, runs=runs, models=models, defenses=defenses, shapes=shapes, **fields
    )


def make_prediction(label):
    return Prediction(label=label, confidence=0.9)


def make_samples(plan, fooled, correct=None, labels=("chair", "desk")):
    """The first `correct` shapes are correct when clean; the first `fooled(run, model, defense)` fooled."""
    for position in range(plan.shapes):
        label = labels[position % len(labels)]
        is_correct = correct is None or position < correct
        clean = make_prediction(label if is_correct else "vase")
        for run_index, run in enumerate(plan.runs):
            evaluations = []
            for model in plan.models:
                for defense in map(format_chain_name, plan.get_defense_chains(run)):
                    fields = {"model": model, "defense": defense, "clean": clean}
                    fields["defended"] = clean if defense else None
                    if not run.is_clean:
                        is_fooled = position < fooled(run, model, defense)
                        fields["adversarial"] = make_prediction("vase") if is_fooled else clean
                        fields["success"] = is_fooled if is_correct else None
                    evaluations.append(Evaluation(**fields))
            size = (position + 1) / 1000
            measurements = {
                "distances": Distances(l2=1.5, max_shift=size, chamfer=size, hausdorff=size, surface=None),
                "spectrum": {rank: (rank / 1000) ** (1 / (run_index + 1)) for rank in (1, 100, 500, 1000)},
            }
            yield Sample(
                position=position,
                name=f"{label}_{position}.off",
                run=run_index,
                source=run.source,
                attack=run.variant,
                through=format_chain_name(run.through),
                label=label,
                target=plan.target if plan.is_targeted(run) else None,
                input=INPUT,
                evaluations=evaluations,
                **({} if run.is_clean else measurements),
            )


def make_result(plan, fooled=lambda *cell: 4, **options):
    return Summary(plan, make_samples(plan, fooled, **options)).build_result(complete=True)


def attach_clouds(sample):
    points = np.random.default_rng(0).normal(size=(64, 3))
    return EvaluatedSample(sample, Shape(points), Shape(points + 0.01))


def make_large_result():
    """4 sources × 8 attacks and a control × 4 models × 3 defenses, with long names and markup."""
    attacks = [PGD(epsilon=size, adaptive=True) for size in (0.005, 0.01, 0.02)]
    attacks += [AOF(), AOF(m=50), KNN(), PGDL2(), EpsMesh(), Noise()]
    plan = make_plan(
        attacks,
        models=("pointnet", "pointnet-aug", "dgcnn", "a_model_with_a_long_name_" * 3),
        sources=4,
        defenses=((SOR(),), (SRS(),), (SRS(), SOR())),
        shapes=8,
        low_frequencies=(100,),
        min_robust_accuracy=0.3,
        unreadable=[Unreadable(name="deep/" * 30 + f"{n}.off", cause="it is empty") for n in range(12)],
    )

    def fooled(run, model, defense):
        strength = 1 + attacks.index(run.attack) % 8
        return strength / (1 if model == run.source else 3) / (2 if defense and not run.through else 1)

    return make_result(plan, fooled, labels=("chair", "desk", "w" * 120, MARKUP))
