"""How a model is trained: the contents of a `recipe.toml`."""

from typing import Any, Literal, Self

from pydantic import Field, field_validator, model_validator

from pointproof.specs.attacks import Attack
from pointproof.specs.base import Seed, Spec
from pointproof.specs.cards import TRAINED_DEFAULTS, Card, PointCount
from pointproof.specs.voting import AnyVotingDefense

MixingMethod = Literal["rsmix", "pointcutmix-r", "pointcutmix-k"]


class Stage(Spec):
    points: PointCount
    """Each cloud is subsampled to this many random points. Neighbor and centroid counts scale with it."""
    epochs: int = Field(ge=1)
    share: float = Field(1, gt=0, le=1)
    learning_rate: float | None = Field(None, gt=0)


class Augmentation(Spec):
    heading: bool = False
    """Rotate each shape about the vertical axis by a random angle."""
    stretch: float = Field(0, ge=0, lt=1)
    """Scale each axis by up to this fraction."""
    jitter: float = Field(0, ge=0)
    """The standard deviation of noise added to each coordinate."""
    scale: float = Field(0, ge=0)
    """Multiply or divide a classifier's input by a factor of up to 1 + `scale`."""
    shift: float = Field(0, ge=0)
    """Translate a classifier's input by up to this distance along each axis."""
    dropout: float = Field(0, ge=0, lt=1)
    """Replace up to this fraction of a classifier's points by repeats of the others."""


class Mixing(Spec):
    pointwolf: bool = True
    """First deform every cloud by PointWOLF."""
    methods: tuple[MixingMethod, ...] = ("rsmix", "pointcutmix-r")
    """Each mixed cloud uses one of these, at random."""
    fraction: float = Field(0.7, gt=0, le=1)
    """The fraction of the clouds that are mixed with another."""


class Recipe(Spec):
    card: Card
    stages: tuple[Stage, ...] = Field(min_length=1)
    """Each has `points` and `epochs`, and may have the `share` of the shapes that an epoch takes. One
    schedule spans them, until a stage with a `learning_rate` of its own begins another. Add such a stage to
    train a finished model further."""
    start_from: str | None = None
    """A zoo model or a trained directory with the same architecture and classes. By default, from scratch."""
    batch_size: int = Field(32, ge=2)
    """Shapes in each step."""
    learning_rate: float = Field(2e-3, gt=0)
    """AdamW's peak rate. It rises for a tenth of the steps, then falls linearly to zero."""
    weight_decay: float = Field(0.05, ge=0)
    """AdamW's, on matrices only."""
    max_gradient_norm: float | None = Field(None, gt=0)
    """Clip the gradient to this L2 norm."""
    label_smoothing: float = Field(0, ge=0, lt=1)
    """The fraction of a classifier's target that is spread over all classes."""
    augmentation: Augmentation = Augmentation()
    mixing: Mixing | None = None
    """Deform a classifier's clouds and mix them in pairs. With an `adversary`, only the `clean_share`."""
    adversary: Attack | None = None
    """Train a classifier on adversarial clouds that this attack generates for each batch."""
    clean_share: float = Field(0, ge=0, lt=1)
    """The fraction of each batch that is not attacked."""
    defense: AnyVotingDefense | None = None
    """Train a classifier on the noisy clouds or the subsets that this voting defense has it classify."""
    validation_share: float = Field(0.05, gt=0, lt=1)
    """The fraction of each class that is held out of training, and scored after each epoch."""
    seed: Seed = 0
    """Seeds the split, the initial weights and every batch."""

    @field_validator("card", mode="before")
    @classmethod
    def _apply_trained_defaults(cls, card: Any) -> Any:
        return TRAINED_DEFAULTS | card if isinstance(card, dict) else card

    @model_validator(mode="after")
    def _check_adversary(self) -> Self:
        budget = self.adversary and self.adversary.budget
        if (budget or self.defense) and self.card.kind != "classifier":
            raise ValueError("an `adversary` or a `defense` needs a classifier")
        if budget and budget.kind_info.needs_surface:
            raise ValueError(
                f"an `adversary` with a {budget.kind!r} budget needs the whole mesh, and training keeps only "
                "its points and their triangles: use `eps-mesh`, or an attack on points"
            )
        if budget and budget.units == "input" and self.card.normalization == "unit-sphere":
            raise ValueError("this model never sees the input's units, so its `adversary` cannot use them")
        return self

    @model_validator(mode="after")
    def _check_augmentation(self) -> Self:
        augmentation = self.augmentation
        if self.card.kind != "classifier" and (
            self.mixing or augmentation.scale or augmentation.shift or augmentation.dropout
        ):
            raise ValueError(
                "`mixing` and the augmentations `scale`, `shift` and `dropout` need a classifier"
            )
        if self.mixing and self.adversary and self.clean_share * self.batch_size < 2:
            raise ValueError(
                "with an `adversary`, `mixing` applies to the clouds that are not attacked: "
                "`clean_share` × `batch_size` must be at least 2"
            )
        return self
