"""The request spec of each kind of job."""

import re
from itertools import product
from math import prod
from typing import Annotated, Any, Literal, Self, get_origin

from pydantic import BeforeValidator, Field, model_validator

from pointproof.specs.attack_base import BudgetSpec
from pointproof.specs.attacks import ATTACKS, Attack
from pointproof.specs.attacks.margin import AOF
from pointproof.specs.audits import Baseline
from pointproof.specs.axes import Up
from pointproof.specs.base import (
    DatasetName,
    DatasetReference,
    Name,
    Reference,
    Seed,
    Spec,
    Text,
    expand_name,
)
from pointproof.specs.callables import check_unique_names
from pointproof.specs.corruptions import Corruptions
from pointproof.specs.defenses import Chain
from pointproof.specs.voting import AnyVotingDefense

DEFAULT_MODEL = "pointnet-modelnet40-aug"
MAX_ATTACKS = 200

Protocol = Literal["strict", "paper"]
References = Annotated[tuple[Reference, ...], Field(max_length=32)]


class ScoringOptions(Spec):
    defenses: tuple[Chain, ...] = Field((), max_length=32)
    """Each entry is scored separately. A nested list is a chain, applied in order."""
    up: Up | None = None
    """The file's axes. By default `y` for glTF and face models, `x,z,y` for ModelNet's clouds, else `z`."""
    seed: Seed = 0

    @model_validator(mode="after")
    def _check_defense_names(self) -> Self:
        check_unique_names(defense for chain in self.defenses for defense in chain)
        return self


class AttackOptions(ScoringOptions):
    transfer_to: References = ()
    """Further models that score the adversarial clouds, without being attacked."""
    target: Text | None = None
    """The target class, or `random` for a seeded wrong class. By default the attack is untargeted."""
    protocol: Protocol = "strict"
    """`strict` puts every cloud through the model's own normalization. `paper` skips it, as papers do."""


class PredictionRequest(ScoringOptions):
    model: Reference = DEFAULT_MODEL


class AttackRequest(AttackOptions):
    model: Reference = DEFAULT_MODEL
    attack: Attack = AOF()
    label: Text | None = None
    """The true class. By default, the model's prediction for the clean shape."""

    @model_validator(mode="after")
    def _check_consistency(self) -> Self:
        if self.attack.adaptive and len(self.defenses) != 1:
            raise ValueError(
                "an adaptive attack needs exactly one entry in `defenses`; use an audit for several"
            )
        if self.target is not None and self.target == self.label:
            raise ValueError("`target` must differ from `label`")
        return self


def _get_sequence_parameters(attack_name: object) -> set[str]:
    """Return the attack's parameters whose type is a sequence, for which a list is not a sweep."""
    fields = (
        ATTACKS[attack_name].model_fields if isinstance(attack_name, str) and attack_name in ATTACKS else {}
    )
    return {key for key, field in fields.items() if get_origin(field.annotation) in (tuple, list)}


def _expand_sweeps(attacks: Any) -> Any:
    """Turn each attack whose parameters hold lists into one attack for each combination."""
    if not isinstance(attacks, list | tuple):
        return attacks
    expanded: list[Any] = []
    for attack in map(expand_name, attacks):
        if not isinstance(attack, dict):
            expanded.append(attack)
            continue
        sequence_parameters = _get_sequence_parameters(attack.get("name"))
        choices = [
            value if isinstance(value, list) and value and key not in sequence_parameters else [value]
            for key, value in attack.items()
        ]
        if len(expanded) + prod(map(len, choices)) > MAX_ATTACKS:
            raise ValueError(f"the sweeps expand to more than {MAX_ATTACKS} attacks: split the audit")
        expanded += [dict(zip(attack, values, strict=True)) for values in product(*choices)]
    return expanded


Sweeps = Annotated[
    tuple[Attack, ...],
    Field(max_length=MAX_ATTACKS),
    BeforeValidator(_expand_sweeps, json_schema_input_type=list[str | dict[str, Any]]),
]


def _parse_budget(value: Any) -> Any:
    """Parse the short forms `linf:0.01` and `linf:0.02,units=input`."""
    if not isinstance(value, str):
        return value
    if not (match := re.fullmatch(r"(?P<kind>[\w-]+):(?P<size>[^,=]+)(,\s*units=(?P<units>.+))?", value)):
        raise ValueError(f"expected KIND:SIZE, such as linf:0.01 or linf:0.02,units=input, but got {value!r}")
    return {field: text for field, text in match.groupdict().items() if text}


Gate = Annotated[BudgetSpec, BeforeValidator(_parse_budget, json_schema_input_type=str | BudgetSpec)]


class Suite(Spec):
    """A versioned list of attacks, with the budget at which releases are judged."""

    name: Name
    version: int = Field(ge=1)
    description: Text = ""
    attacks: Sweeps = Field(min_length=1)
    gate: Gate
    """The budget that the verdict is about, unless the audit sets `gate`."""
    limit: int | None = Field(None, ge=1)
    """How many shapes are sampled, unless the audit sets `limit`."""
    adaptive: bool = True
    """Whether each attack also runs through each defense."""
    survivors_only: bool = False
    """Run the attacks in order, each on only the shapes that are still robust within its budget."""

    @model_validator(mode="after")
    def _check_gate_is_attacked(self) -> Self:
        if not any(attack.passes and self.gate.allows(attack.budget) for attack in self.attacks):
            raise ValueError(f"no entry of `attacks` is within the budget of `gate` ({self.gate})")
        return self


class AuditOptions(AttackOptions):
    """An audit, apart from its models and data."""

    attacks: Sweeps = ()
    """Attacks by name or with parameters. A list of values for a parameter makes a sweep."""
    suite: Name | Suite | None = None
    """`quick`, `standard` or a suite of your own, in place of `attacks`. With neither, `quick`."""
    corruptions: Corruptions = ()
    """`modelnet-c`, `modelnet40-c`, or kinds with parameters. With these, no suite runs by default."""
    certify: tuple[AnyVotingDefense, ...] = Field((), max_length=8)
    """Voting defenses, which are added to `defenses`. With these, only a verdict runs `quick`."""
    split: Literal["train", "val", "test", "all"] | None = None
    """By default the test split, where the data set has one."""
    dataset_variant: Text | None = None
    """Which variant to audit, in a data set that holds several of the same objects; `all` joins them."""
    limit: int | None = Field(None, ge=1)
    """Audit a seeded sample of this many shapes, stratified by class."""
    low_frequencies: tuple[Annotated[int, Field(ge=2, le=2000)], ...] = Field((100,), max_length=8)
    """Also measure accuracy on this many of each clean cloud's lowest frequencies. Empty skips spectra."""
    check_accuracy: bool = True
    """Stop before attacking if clean accuracy is far below the card's."""
    batch_size: int | None = Field(None, ge=1, le=1024)
    """Shapes in a task. By default, set from the attacks' cost and the device."""
    gate: Gate | None = None
    """The verdict's budget, at which `auto` runs. By default the suite's, or the one containing all."""
    min_robust_accuracy: float | None = Field(None, ge=0, lt=1)
    """Pass only if robust accuracy's 95% interval lies above this."""
    max_mce: float | None = Field(None, gt=0)
    """Pass only if the 95% interval of the mean corruption error of `modelnet-c` lies below this."""
    max_corruption_error: float | None = Field(None, gt=0, le=1)
    """Pass only if the 95% interval of the mean error over all `corruptions` lies below this."""
    baseline: Baseline | None = None
    """The result of an earlier audit with the same shapes and attacks. Fail if robust accuracy is lower."""

    @property
    def uses_default_suite(self) -> bool:
        """Whether the audit names nothing to measure, and so runs `quick`."""
        only_certifies = self.certify and not self.asks_for_verdict
        return not (self.attacks or self.suite or self.corruptions or only_certifies)

    @property
    def asks_for_verdict(self) -> bool:
        """Whether it asks for a verdict on attacks. With corruptions alone, a `baseline` does not."""
        has_attacks = self.attacks or self.suite or self.gate or not self.corruptions
        return self.min_robust_accuracy is not None or bool(self.baseline and has_attacks)

    @property
    def requires_auto(self) -> bool:
        """Whether `auto` runs at the gate's budget. `gate` alone suffices, to make a baseline."""
        return self.asks_for_verdict or self.gate is not None

    @model_validator(mode="after")
    def _add_voting_defenses(self) -> Self:
        chains = [*self.defenses, *((defense,) for defense in self.certify)]
        object.__setattr__(self, "defenses", tuple(dict.fromkeys(chains)))
        return self

    @model_validator(mode="after")
    def _check_attacks(self) -> Self:
        check_unique_names(self.suite.attacks if isinstance(self.suite, Suite) else self.attacks)
        if self.attacks and self.suite:
            raise ValueError("give `attacks` or `suite`, not both")
        if (
            self.min_robust_accuracy is not None
            and self.corruptions
            and not (self.attacks or self.suite or self.gate)
        ):
            raise ValueError(
                "`min_robust_accuracy` is about attacks, and with `corruptions` none runs by default: "
                "set `gate`, `attacks` or `suite`. To gate the corruptions, set `max_corruption_error`"
            )
        if not self.defenses and any(attack.adaptive for attack in self.attacks):
            raise ValueError("an adaptive attack needs `defenses` to attack through")
        return self


class AuditRequest(AuditOptions):
    dataset: DatasetReference | None = None
    models: References = ()
    """The models that are attacked. By default, the default model."""
    adversarial: (
        DatasetReference
        | Annotated[dict[DatasetName, DatasetReference], Field(min_length=1, max_length=32)]
        | None
    ) = None
    """A data set of external adversarial clouds, named as in `dataset`, to score in place of `attacks`; or
    such data sets by name, to score beside them."""
    clouds_from: Text | None = None
    """The id of an earlier audit, whose clouds are scored in place of `attacks`."""

    @model_validator(mode="after")
    def _check_cloud_source(self) -> Self:
        if (self.dataset is None) == (self.clouds_from is None):
            raise ValueError("give `dataset`, or `clouds_from` to score an earlier audit's clouds")
        if (self.clouds_from or isinstance(self.adversarial, str)) and (self.attacks or self.suite):
            raise ValueError(
                "`clouds_from` and `adversarial` score existing clouds: remove `attacks` and `suite`"
                + (", or give `adversarial` as data sets by name" if self.adversarial else "")
            )
        selects_shapes = self.adversarial or self.limit or self.split or self.dataset_variant
        if self.clouds_from and (selects_shapes or self.up or self.target):
            raise ValueError("with `clouds_from`, the shapes, `up` and `target` are the earlier audit's")
        return self


class DatasetRequest(Spec):
    name: DatasetName | None = None
    """By default, the file's name without its extension."""
    sequences: bool = False
    """Read the files in a directory as the frames of one sequence, instead of as a shape each."""
