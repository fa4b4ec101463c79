"""How far an adversarial sequence is from the clean one."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from statistics import fmean

from pointproof.evaluation.preparation import PreparedInput
from pointproof.shapes.correspondence import compute_flicker, iterate_matches
from pointproof.shapes.shape import Floats, Shape, get_middle
from pointproof.specs.results import Distances, Sample


def measure_sequence(
    prepared: PreparedInput, adversarial: Shape, measure_frame: Callable[[PreparedInput, Shape], Sample]
) -> dict[str, object]:
    """Return the fields of a `Sample` that combine those of its frames.

    A budget applies to each frame, so each distance is the largest of any frame, but `chamfer` the mean.
    """
    pairs = list(zip(prepared.frames, adversarial.frames, strict=True))
    samples = [measure_frame(frame, cloud) for frame, cloud in pairs]

    def iterate_deltas(is_normalized: bool) -> Iterator[Floats]:
        for frame, cloud in pairs:
            yield (cloud.vertices - frame.cloud.vertices) / (frame.transform.radius if is_normalized else 1)

    flicker = input_flicker = None
    if all(sample.distances and sample.distances.l2 is not None for sample in samples):
        clouds = (frame.transform.to_unit_sphere(frame.cloud.vertices) for frame, _ in pairs)
        matches = list(iterate_matches(clouds, prepared.surface.has_shared_topology))
        flicker, input_flicker = (compute_flicker(iterate_deltas(flag), matches) for flag in (True, False))
    return {
        "distances": _combine_distances([sample.distances for sample in samples], flicker),
        "input_distances": _combine_distances([sample.input_distances for sample in samples], input_flicker),
        "sizes": compute_maxima([sample.sizes for sample in samples]),
        "input_sizes": compute_maxima([sample.input_sizes for sample in samples]),
    }


def compute_maxima(frames: Sequence[Mapping[str, float]]) -> dict[str, float]:
    """The largest value of each key that all frames have."""
    names = (name for name in get_middle(frames) if all(name in frame for frame in frames))
    return {name: max(frame[name] for frame in frames) for name in names}


def _combine_distances(frames: Sequence[Distances | None], flicker: float | None) -> Distances:
    values = [frame.model_dump(exclude_none=True) for frame in frames if frame]
    combined = {"chamfer": fmean(frame["chamfer"] for frame in values), "flicker": flicker}
    return Distances.model_validate(dict.fromkeys(Distances.model_fields) | compute_maxima(values) | combined)
