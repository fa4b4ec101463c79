"""Result types of jobs on one shape, and of uploads."""

from typing import Any, Literal

from pydantic import BaseModel, ConfigDict

from pointproof.specs.history import History

Point = tuple[float, float, float]
Interval = tuple[float, float]
CertificateKind = Literal["cloud-l2", "yaw", "changed-points"]


class Result(BaseModel):
    """Ignores unknown fields, so that a client keeps working against a newer service."""

    model_config = ConfigDict(allow_inf_nan=False, use_attribute_docstrings=True)


class Rate(Result):
    count: int
    of: int
    rate: float | None
    """Null when `of` is 0."""
    interval: Interval | None


class ClassScore(Result):
    label: str
    confidence: float


class Certificate(Result):
    """How far a cloud can change without changing the label that a voting defense gives it."""

    kind: CertificateKind
    abstained: bool
    radius: float
    """An L2 norm on the unit sphere, degrees, or points added + dropped + twice those moved."""
    input_radius: float | None = None
    """An L2 norm in the file's units."""
    votes: int
    of: int
    alpha: float
    """The probability that the certificate is wrong, at most."""


class Prediction(ClassScore):
    top: list[ClassScore] = []
    """The three most probable classes."""
    certificate: Certificate | None = None
    """Set by a voting defense, whose confidences are fractions of the votes."""
    frames: list[ClassScore] | None = None
    """For a sequence: each frame's prediction, unless the network takes whole sequences."""


class Input(Result):
    kind: Literal["mesh", "cloud"]
    triangles: int | None
    points: int
    """How many points the model was given."""
    bounds: tuple[Point, Point]
    up: str
    reconstructed: bool = False
    """Whether the points come from a Poisson surface fitted to the uploaded cloud."""
    frames: int | None = None
    """For a sequence: how many frames the model was given. `points` is then the count in each."""


class Distances(Result):
    l2: float | None
    """The L2 norm of the perturbation. Null if the clouds have no point-to-point correspondence."""
    max_shift: float | None
    chamfer: float
    """The mean distance to the other cloud's nearest point, averaged over both directions."""
    hausdorff: float
    """The largest such distance."""
    surface: float | None
    """The farthest that a point lies from the mesh. Null for a bare cloud."""
    curvature: float | None = None
    """The RMS change of GeoA3's curvature, from 0 to 1, between each point and its nearest clean point."""
    smoothness: float | None = None
    """GeoA3's regularity of the adversarial cloud: the largest mean distance of a point's neighbors from its
    tangent plane. Lower is smoother. It and `curvature` are null in results of version 0.1.0."""
    flicker: float | None = None
    """For a sequence: the mean change of a point's displacement between consecutive frames."""


class CorruptedPredictions(Result):
    """The top class for each of an audit's `corruptions`, in order. A label is null if scoring failed."""

    labels: list[str | None]
    confidences: list[float]


class Evaluation(Result):
    """The predictions of one model, with one defense or none, for a clean and an adversarial cloud."""

    model: str
    defense: str | None
    clean: Prediction
    """Always without the defense."""
    defended: Prediction | None = None
    """The clean cloud through the defense."""
    adversarial: Prediction | None = None
    downloaded: Prediction | None = None
    """Under `paper`, or for a mesh: the prediction for the downloaded file, where its label differs."""
    success: bool | None = None
    """Whether it was fooled, or in a targeted attack gave the target. Null if wrong when clean."""
    resampled: Rate | None = None
    """For an adversarial mesh: the fresh samples of its surface that reach the attack's goal. `success`
    needs more than half, and `adversarial` is a sample that agrees with the majority."""
    augmented: Rate | None = None
    """The same, under the attack's `heading` and `noise`."""
    corrupted: CorruptedPredictions | None = None
    """Set only in the run that scores an audit's `corruptions`."""

    @property
    def final_prediction(self) -> Prediction:
        """The prediction, with the defense applied, for the adversarial cloud or else the clean one."""
        return self.adversarial or self.defended or self.clean


class Provenance(Result):
    version: str
    torch: str
    device: str
    threads: int
    batch_size: int


class AttackDetails(Result):
    """What only some attacks report."""

    kept: list[int] | None = None
    """If points were dropped: the indices of the clean points that the adversarial cloud keeps."""
    added: int | None = None
    """If points were added: how many. They follow the clean points in the adversarial cloud."""
    queries: int | None = None
    """For a query attack: its queries of the model up to the first success, or all if it had none."""
    angles: dict[str, float] | None = None
    """In degrees, with z up: the rotation vector that `pose` found, or the sensor's direction."""
    history: History | None = None
    """If the attack's `history` is set: the attacked model's loss and accuracy by step."""


class Sample(AttackDetails):
    """One shape under one attack, or under none."""

    position: int
    name: str
    run: int
    """Which of the audit's (source model, attack) pairs made it."""
    source: str
    attack: str | None
    """With the parameters that differ from its defaults. Null for the clean measurement."""
    through: str | None = None
    """The defense that an adaptive attack ran through."""
    label: str | None = None
    target: str | None = None
    input: Input | None = None
    distances: Distances | None = None
    input_distances: Distances | None = None
    is_resampled: bool = False
    """Whether the rows of the two clouds do not correspond, even if their numbers are equal."""
    sizes: dict[str, float] = {}
    """The perturbation's measured size in each kind of budget that can contain it, on the unit sphere."""
    input_sizes: dict[str, float] = {}
    """Those of `sizes` that are lengths, in the file's units."""
    spectrum: dict[int, float] = {}
    """The fraction of the perturbation's energy within each number of lowest frequencies."""
    evaluations: list[Evaluation] = []
    broken_gradients: bool = False
    warnings: list[str] = []
    error: str | None = None
    skipped: str | None = None
    """Why the attack could not run on this shape, which is readable all the same."""
    axes_hint: str | None = None
    """Set where the clean confidence is low and other axes give a clearly better prediction."""
    provenance: Provenance | None = None

    def get_size(self, kind: str, units: str) -> float | None:
        return (self.input_sizes if units == "input" else self.sizes).get(kind)

    @property
    def source_evaluation(self) -> Evaluation:
        """The attacked model's evaluation, with the defense applied if the attack was adaptive."""
        key = self.source, self.through
        matches = (
            evaluation for evaluation in self.evaluations if (evaluation.model, evaluation.defense) == key
        )
        return next(matches, self.evaluations[0])


class ModelUsed(Result):
    version: int | None
    """Null for a model of the zoo."""
    weights_sha256: str


class Inputs(Result):
    """What a result was computed from."""

    input_sha256: str
    models: dict[str, ModelUsed]


class JobProvenance(Provenance, Inputs):
    pass


class AttackResult(AttackDetails):
    axes_hint: str | None = None
    """Set where the clean confidence is low and other axes give a clearly better prediction."""
    input: Input
    label: str
    """The class that the attack moved away from."""
    label_source: Literal["given", "predicted"]
    target: str | None
    clean: Prediction
    adversarial: Prediction
    downloaded: Prediction | None = None
    """Under `paper`, or for a mesh: the prediction for the downloaded file, where its label differs."""
    success: bool | None
    """Null if the model was wrong on the clean shape."""
    resampled: Rate | None = None
    """For an adversarial mesh: the fresh samples of its surface that reach the attack's goal."""
    augmented: Rate | None = None
    """The same, under the attack's `heading` and `noise`."""
    distances: Distances
    """With the clean cloud on the unit sphere."""
    input_distances: Distances
    """In the file's units."""
    evaluations: list[Evaluation]
    """Every further model and defense."""
    provenance: JobProvenance


class DefendedPrediction(Prediction):
    defense: str


class PredictionResult(Prediction):
    """The model's prediction, with the first defense applied if any were requested."""

    axes_hint: str | None = None
    """Set where the clean confidence is low and other axes give a clearly better prediction."""
    input: Input
    undefended: Prediction
    defenses: list[DefendedPrediction]
    provenance: JobProvenance


class Unreadable(Result):
    name: str
    cause: str


class DatasetResult(Result):
    name: str
    version: int
    shapes: int
    classes: dict[str, int]
    splits: dict[str, int]
    unreadable: list[Unreadable]


class ModelResult(Result):
    name: str
    version: int
    weights_sha256: str
    fused: bool
    """Whether it runs as a fused model."""
    fused_patterns: list[str] = []
    """What was fused."""
    card: dict[str, Any]
